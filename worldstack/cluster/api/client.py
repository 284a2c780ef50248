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
from worldstack.k8s.objects.common import Manifest, key_of, present

T = TypeVar("T")
R = TypeVar("R")

_PARALLEL = 16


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
        self._choice = (context, kubeconfig, cluster)
        self._kinds: dict[str, dict[str, Manifest]] = {}

    @cached_property
    def _transport(self) -> Transport:
        try:
            return Transport(read_access(*self._choice, self.name), 4 * _PARALLEL)
        except KubeconfigError as error:
            raise self._unreachable(str(error)) from None
        except (OSError, ValueError) as error:
            raise self._unreachable(f"The certificates or the proxy of {self.name} cannot be used: {error}") from None

    def kubectl(self, *words: str, namespace: str | None = None) -> str:
        """A command for a person to paste. Their current context may be another cluster's."""
        place = present(context=self.context, namespace=namespace)
        return shlex.join(
            ["kubectl", *(word for name, value in place.items() for word in (f"--{name}", value)), *words]
        )

    def _unreachable(self, message: str) -> UnreachableError:
        self.was_unreachable = True
        return UnreachableError(message)

    @contextmanager
    def _reply(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json", **query: Any
    ) -> Iterator[BaseHTTPResponse]:
        """One that has yet to be read, which can fail too."""
        content, seconds = None if body is None else json.dumps(body).encode(), None if query.get("follow") else 120
        try:
            response = self._transport.request(method, _target(path, query.items()), content, content_type, seconds)
            if response.status >= 400:
                raise ApiError(response.status, response.json() if response.data.startswith(b"{") else {})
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
        try:
            return self.request("GET", path, **query)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def kinds(self, api_version: str) -> dict[str, Manifest]:
        """What the server says of each kind in one version of one group."""
        if api_version not in self._kinds:
            resources = (self.read(_root(api_version)) or {}).get("resources", [])
            self._kinds[api_version] = {each["kind"]: each for each in resources if "/" not in each["name"]}
        return self._kinds[api_version]

    def collection(self, api_version: str, kind: str, namespace: str | None) -> str:
        if not (resource := self.kinds(api_version).get(kind)):
            raise UnknownKindError(
                f"The cluster has no kind {kind} in {api_version}. Install its CRD, or check the spelling."
            )
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{_root(api_version)}{scope}/{resource['name']}"

    def path(self, manifest: Manifest) -> str:
        metadata = manifest["metadata"]
        return (
            f"{self.collection(manifest['apiVersion'], manifest['kind'], metadata.get('namespace'))}/{metadata['name']}"
        )

    def get(self, manifest: Manifest) -> Manifest | None:
        """The live object of this kind and name."""
        return self.read(self.path(manifest))

    def find(self, api_version: str, kind: str, namespace: str | None, selector: str | None = None) -> list[Manifest]:
        reply = self.request("GET", self.collection(api_version, kind, namespace), labelSelector=selector)
        return [{"apiVersion": api_version, "kind": kind, **item} for item in reply["items"]]

    def get_all(
        self, objects: Iterable[Manifest], on_forbidden: Callable[[str], object] | None = None
    ) -> dict[str, Manifest]:
        """Those that exist, by key, in one request a kind."""
        groups: dict[tuple[str, str, str | None], list[Manifest]] = {}
        for each in objects:
            groups.setdefault((each["apiVersion"], each["kind"], each["metadata"].get("namespace")), []).append(each)

        def fetch(group: tuple[str, str, str | None]) -> list[Manifest]:
            keys = set(map(key_of, groups[group]))
            try:
                found = self.find(*group) if len(keys) > 1 else [self.get(groups[group][0])]
            except ApiError as error:
                if error.status != 403 or not on_forbidden:
                    raise
                on_forbidden(str(error))
                return []
            return [each for each in found if each and key_of(each) in keys]

        return {key_of(each): each for found in in_parallel(fetch, groups) for each in found}

    def create(self, manifest: Manifest, manager: str) -> Manifest:
        return self.request(
            "POST", self.path(manifest).rpartition("/")[0], manifest, fieldManager=manager, fieldValidation="Strict"
        )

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
    given = [
        (name, str(value).lower() if isinstance(value, bool) else value) for name, value in query if value is not None
    ]
    return f"{path}?{urlencode(given)}" if given else path
