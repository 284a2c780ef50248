"""The Kubernetes API, spoken in the same plain dicts that the builders make."""

import json
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlencode

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError
from websocket import WebSocket

from worldstack.cluster.api.kubeconfig import KubeconfigError, read_access
from worldstack.cluster.api.transport import Transport
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import Manifest, key_of

T = TypeVar("T")
R = TypeVar("R")

_PARALLEL = 16
_READ_SECONDS = 120


class ApiError(WorldstackError):
    def __init__(self, status: int, reply: Mapping[str, Any]) -> None:
        super().__init__(reply.get("message") or f"The API server answered {status}.")
        self.status = status
        self.causes: list[dict[str, str]] = reply.get("details", {}).get("causes", [])


class UnreachableError(WorldstackError):
    """There is no such context, or no answer from its server."""


class UnknownKindError(WorldstackError):
    """The cluster serves no such kind, usually because its CRD is not installed."""


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(_PARALLEL) as pool:
        return list(pool.map(work, items))


class Cluster:
    def __init__(self, context: str | None, kubeconfig: str | None = None, cluster: str | None = None) -> None:
        """As for Pulumi's provider: `kubeconfig` is a path or its content, and `cluster` replaces the context's."""
        self.context = context
        self.name = f'context "{context}"' if context else "the current context"
        self.was_unreachable = False
        self.opened_at = time.monotonic()
        self._kubeconfig = kubeconfig
        self._cluster = cluster
        self._kinds: dict[str, dict[str, Manifest]] = {}

    @cached_property
    def _transport(self) -> Transport:
        try:
            access = read_access(self.context, self._kubeconfig, self._cluster, shown_as=self.name)
            return Transport(access, connections=4 * _PARALLEL)
        except KubeconfigError as error:
            raise self._unreachable(str(error)) from None
        except (OSError, ValueError) as error:
            raise self._unreachable(f"The certificates or the proxy of {self.name} cannot be used: {error}") from None

    def kubectl(self, *words: str, namespace: str | None = None) -> str:
        """Write a command for a person to paste. It names the context, since their current one may be another."""
        command = ["kubectl"]
        if self.context:
            command += ["--context", self.context]
        if namespace:
            command += ["--namespace", namespace]
        return shlex.join([*command, *words])

    def _unreachable(self, message: str) -> UnreachableError:
        self.was_unreachable = True
        return UnreachableError(message)

    @contextmanager
    def _reply(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json", **query: Any
    ) -> Iterator[BaseHTTPResponse]:
        """Give a response that has yet to be read. A failure while it is read is translated too."""
        content = None if body is None else json.dumps(body).encode()
        read_seconds = None if query.get("follow") else _READ_SECONDS
        target = _target(path, query.items())
        try:
            response = self._transport.request(method, target, content, content_type, read_seconds)
            if response.status >= 400:
                is_json = response.data.startswith(b"{")
                raise ApiError(response.status, response.json() if is_json else {})
            yield response
        except HTTPError as error:
            reason = getattr(error, "reason", error)
            raise self._unreachable(f"Cannot reach the cluster of {self.name}: {reason}") from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            raise self._unreachable(f"The server of {self.name} does not answer as Kubernetes does.") from None

    def lines(self, path: str, **query: Any) -> Iterator[bytes]:
        with self._reply("GET", path, **query) as response:
            yield from response

    def open_socket(self, path: str, query: Iterable[tuple[str, Any]]) -> WebSocket:
        return self._transport.open_socket(_target(path, query))

    def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json", **query: Any
    ) -> Manifest:
        with self._reply(method, path, body, content_type, **query) as response:
            return dict(response.json())

    def read(self, path: str, **query: Any) -> Manifest | None:
        """Returns None if nothing is there."""
        try:
            return self.request("GET", path, **query)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def kinds(self, api_version: str) -> dict[str, Manifest]:
        """Read what the server says of each kind in one version of one group."""
        if api_version not in self._kinds:
            resources = (self.read(_root(api_version)) or {}).get("resources", [])
            self._kinds[api_version] = {each["kind"]: each for each in resources if "/" not in each["name"]}
        return self._kinds[api_version]

    def collection(self, api_version: str, kind: str, namespace: str | None) -> str:
        """Give the path under which objects of a kind are listed and created."""
        resource = self.kinds(api_version).get(kind)
        if not resource:
            raise UnknownKindError(
                f"The cluster has no kind {kind} in {api_version}. Install its CRD, or check the spelling."
            )
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{_root(api_version)}{scope}/{resource['name']}"

    def path(self, manifest: Manifest) -> str:
        return f"{self._collection_of(manifest)}/{manifest['metadata']['name']}"

    def _collection_of(self, manifest: Manifest) -> str:
        return self.collection(manifest["apiVersion"], manifest["kind"], manifest["metadata"].get("namespace"))

    def get(self, manifest: Manifest) -> Manifest | None:
        """Read the live object of this kind and name, if there is one."""
        return self.read(self.path(manifest))

    def find(
        self, api_version: str, kind: str, namespace: str | None, selector: str | None = None, fields: str | None = None
    ) -> list[Manifest]:
        collection = self.collection(api_version, kind, namespace)
        reply = self.request("GET", collection, labelSelector=selector, fieldSelector=fields)
        return [{"apiVersion": api_version, "kind": kind, **item} for item in reply["items"]]

    def get_all(
        self, objects: Iterable[Manifest], on_forbidden: Callable[[str], object] | None = None
    ) -> dict[str, Manifest]:
        """Read those that exist, by key, in one request for each kind.

        With `on_forbidden`, a kind that may not be read is left out, and the server's message is passed to that.
        """
        groups: dict[tuple[str, str, str | None], list[Manifest]] = {}
        for each in objects:
            groups.setdefault((each["apiVersion"], each["kind"], each["metadata"].get("namespace")), []).append(each)

        def fetch(group: list[Manifest]) -> list[Manifest]:
            try:
                return self._get_of_one_kind(group)
            except ApiError as error:
                if error.status != 403 or not on_forbidden:
                    raise
                on_forbidden(str(error))
                return []

        return {key_of(each): each for found in in_parallel(fetch, groups.values()) for each in found}

    def _get_of_one_kind(self, objects: list[Manifest]) -> list[Manifest]:
        first = objects[0]
        keys = set(map(key_of, objects))
        if len(keys) > 1:
            found = self.find(first["apiVersion"], first["kind"], first["metadata"].get("namespace"))
        else:
            live = self.get(first)
            found = [live] if live else []
        return [each for each in found if key_of(each) in keys]

    def create(self, manifest: Manifest, manager: str) -> Manifest:
        path = self._collection_of(manifest)
        return self.request("POST", path, manifest, fieldManager=manager, fieldValidation="Strict")

    def apply(self, manifest: Manifest, manager: str, **query: Any) -> Manifest:
        return self.request(
            "PATCH", self.path(manifest), manifest, "application/apply-patch+yaml", fieldManager=manager, **query
        )

    def merge(self, manifest: Manifest, patch: Manifest, **query: Any) -> Manifest:
        return self.request("PATCH", self.path(manifest), patch, "application/merge-patch+json", **query)

    def delete(self, manifest: Manifest, **query: Any) -> None:
        try:
            self.request("DELETE", self.path(manifest), **query)
        except ApiError as error:
            if error.status != 404:
                raise


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _target(path: str, query: Iterable[tuple[str, Any]]) -> str:
    """Add a query to a path, without the parameters that are None."""
    given = []
    for name, value in query:
        if isinstance(value, bool):
            given.append((name, json.dumps(value)))
        elif value is not None:
            given.append((name, value))
    return f"{path}?{urlencode(given)}" if given else path
