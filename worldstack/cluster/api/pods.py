"""What a workload's pods are doing, and what they said."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.k8s.objects.common import Manifest
from worldstack.k8s.objects.secrets import secrets_used
from worldstack.redaction import is_secret_name, redact, secrets_in

_CANNOT_START = {
    "ErrImagePull": "cannot pull its image",
    "ImagePullBackOff": "cannot pull its image",
    "ErrImageNeverPull": "cannot pull its image",
    "InvalidImageName": "cannot pull its image",
    "CreateContainerConfigError": "cannot start",
    "CreateContainerError": "cannot start",
}
_LAST_LINES = 30


class PodIndex:
    """A namespace's pods, found by selector without comparing each pod with each workload."""

    def __init__(self, pods: Iterable[Manifest]) -> None:
        self._by_label: dict[tuple[str, str], list[Manifest]] = {}
        for pod in pods:
            if pod["status"].get("phase") not in ("Succeeded", "Failed"):
                for label in pod["metadata"].get("labels", {}).items():
                    self._by_label.setdefault(label, []).append(pod)

    def of(self, workload: Manifest) -> list[Manifest]:
        selector = workload["spec"]["selector"]["matchLabels"].items()
        candidates = min((self._by_label.get(label, []) for label in selector), key=len)
        return [pod for pod in candidates if selector <= pod["metadata"]["labels"].items()]


def current(pods: list[Manifest]) -> list[Manifest]:
    """The pods of the newest template that are not being deleted."""

    def template(pod: Manifest) -> str | None:
        labels: dict[str, str] = pod["metadata"]["labels"]
        return labels.get("pod-template-hash") or labels.get("controller-revision-hash")

    living = sorted(
        (pod for pod in pods if "deletionTimestamp" not in pod["metadata"]),
        key=lambda pod: pod["metadata"]["creationTimestamp"],
    )
    return [pod for pod in living if template(pod) == template(living[-1])]


def condition(manifest: Manifest, kind: str) -> Manifest:
    return next((each for each in manifest.get("status", {}).get("conditions", []) if each["type"] == kind), {})


def is_ready(pod: Manifest) -> bool:
    return condition(pod, "Ready").get("status") == "True"


def containers(pod: Manifest) -> list[Manifest]:
    return [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]


def start_failure(container: Manifest) -> str | None:
    waiting = container["state"].get("waiting", {})
    what = _CANNOT_START.get(waiting.get("reason"))
    return what and f"{what}: {waiting.get('message', waiting['reason'])}"


def last_exit(container: Manifest) -> Manifest | None:
    """How a container that is down last ended. An init container that has done its work counts as ready."""
    if container["ready"] or "running" in container["state"]:
        return None
    ended: Manifest | None = container["state"].get("terminated") or container.get("lastState", {}).get("terminated")
    return ended


def exits(container: Manifest) -> int:
    return int(container["restartCount"]) + bool(last_exit(container))


def last_words(cluster: Cluster, pod: Manifest, container: Manifest) -> str:
    """From the log, since an exit with status 0, as after a failed restore, leaves no termination message."""
    words = ""
    with suppress(ApiError):
        words = "".join(log_lines(cluster, pod, container=container["name"], tailLines=_LAST_LINES))
    if not words or words.startswith("unable to retrieve"):
        words = redact((last_exit(container) or {}).get("message", ""), secret_values(cluster, pod))
    return words.strip() or "(nothing)"


def log_lines(cluster: Cluster, pod: Manifest, **query: Any) -> Iterator[str]:
    """With the pod's secrets hidden. The engine logs its NATS URL, password and all."""
    hidden = secret_values(cluster, pod)
    query = {"container": pod["spec"]["containers"][0]["name"]} | query
    for line in cluster.lines(f"{cluster.path(pod)}/log", **query):
        yield redact(line.decode(errors="replace"), hidden)


def secret_values(cluster: Cluster, pod: Manifest) -> list[str]:
    """The values of the Secrets that a pod was given, as far as we may read them, so that they can be hidden."""
    values: list[str] = []
    for name in {name for name, _ in secrets_used(pod["spec"], with_optional=True)}:
        with suppress(ApiError):
            secret = cluster.read(f"/api/v1/namespaces/{pod['metadata']['namespace']}/secrets/{name}") or {}
            data = secret.get("data", {}).items()
            values += secrets_in({key: base64.b64decode(value).decode(errors="replace").strip() for key, value in data})
    variables = [
        it for each in pod["spec"]["containers"] + pod["spec"].get("initContainers", []) for it in each.get("env", [])
    ]
    return [*values, *secrets_in({it["name"]: it.get("value", "") for it in variables if is_secret_name(it["name"])})]
