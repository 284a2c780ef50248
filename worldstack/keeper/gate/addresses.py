"""Which addresses Kubernetes has given to each instance's pods.

Anything with the game's NATS login can announce a world. So a gate believes an announcement only if its address is one
of these, or it could be made to send the players' requests, with their tokens, anywhere.
"""

import json
import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlencode

from worldstack.keeper.gate.api_server import FAULTS, ApiServer
from worldstack.keeper.reporting.paging import say

_PROJECT_LABEL = "worldstack.dev/project"
_INSTANCE_LABEL = "worldstack.dev/instance"
_WATCH_SECONDS = 25
"""The server ends each watch after this long, so one whose server has vanished is soon noticed."""


class PodAddresses:
    """Follows the EndpointSlices of the instances' Services, which list a pod whether or not it is ready.

    While the API server is away it keeps what it last saw. No pod is made during that time either.
    """

    def __init__(self, server: ApiServer, project: str) -> None:
        self._server = server
        self._path = f"/apis/discovery.k8s.io/v1/namespaces/{server.namespace}/endpointslices"
        self._selector = f"{_PROJECT_LABEL}={project},{_INSTANCE_LABEL}"
        self._slices: dict[str, dict[str, set[str]]] = {}
        """By instance, the addresses in each of its slices."""
        self._version = ""
        self.is_known = False

    def has(self, instance: str, address: str) -> bool:
        return any(address in each for each in self._slices.get(instance, {}).values())

    def count_pods(self, instance: str) -> int:
        """Those that have an address. A pod with two kinds of address is in a slice for each."""
        return max(map(len, self._slices.get(instance, {}).values()), default=0)

    def follow(self, on_change: Callable[[], object]) -> None:
        """Never returns."""
        last_fault = ""
        while True:
            try:
                if not self._version:
                    self._list()
                    on_change()
                for _ in self._watch():
                    on_change()
                last_fault = ""
            except FAULTS as error:
                if str(error) != last_fault:
                    last_fault = str(error)
                    say(f"cannot list the shards' pods, so handovers wait: {error}")
                self._version = ""
                time.sleep(1)

    def _list(self) -> None:
        listing = json.loads(b"".join(self._get()))
        slices: dict[str, dict[str, set[str]]] = {}
        for each in listing["items"]:
            slices.setdefault(_instance_of(each), {})[each["metadata"]["name"]] = _addresses_in(each)
        self._slices = slices
        self._version = listing["metadata"]["resourceVersion"]
        self.is_known = True

    def _watch(self) -> Iterator[None]:
        query = {"resourceVersion": self._version, "timeoutSeconds": _WATCH_SECONDS, "allowWatchBookmarks": "true"}
        for line in self._get(watch="true", **query):
            event = json.loads(line)
            if event["type"] == "ERROR":  # Our version is too old.
                self._version = ""
                return
            changed = event["object"]
            self._version = changed["metadata"]["resourceVersion"]
            if event["type"] == "BOOKMARK":
                continue
            instance = _instance_of(changed)
            addresses = set() if event["type"] == "DELETED" else _addresses_in(changed)
            # A new table, since another thread may be reading the old one.
            self._slices[instance] = self._slices.get(instance, {}) | {changed["metadata"]["name"]: addresses}
            yield

    def _get(self, **query: object) -> Iterator[bytes]:
        target = f"{self._path}?{urlencode({'labelSelector': self._selector, **query})}"
        return self._server.lines(target, _WATCH_SECONDS + 5)


def _instance_of(endpoint_slice: dict[str, Any]) -> str:
    return str(endpoint_slice["metadata"]["labels"][_INSTANCE_LABEL])


def _addresses_in(endpoint_slice: dict[str, Any]) -> set[str]:
    return {address for endpoint in endpoint_slice.get("endpoints") or [] for address in endpoint["addresses"]}
