"""Finding pods, and reading what their status says."""

from collections.abc import Iterable, Mapping

from worldstack.cluster.api.client import Cluster
from worldstack.k8s.objects.common import Manifest

_CANNOT_START = {
    "ErrImagePull": "cannot pull its image",
    "ImagePullBackOff": "cannot pull its image",
    "ErrImageNeverPull": "cannot pull its image",
    "InvalidImageName": "cannot pull its image",
    "CreateContainerConfigError": "cannot start",
    "CreateContainerError": "cannot start",
}


class PodIndex:
    """Finds the pods of each workload without comparing every pod with every workload. Leaves out those that ended."""

    def __init__(self, pods: Iterable[Manifest]) -> None:
        self._by_label: dict[tuple[str, str], list[Manifest]] = {}
        for pod in pods:
            if has_ended(pod):
                continue
            for label in pod["metadata"].get("labels", {}).items():
                self._by_label.setdefault(label, []).append(pod)

    def of(self, workload: Manifest) -> list[Manifest]:
        wanted = workload["spec"]["selector"]["matchLabels"].items()
        candidates = min((self._by_label.get(label, []) for label in wanted), key=len)
        return [pod for pod in candidates if wanted <= pod["metadata"]["labels"].items()]


def find(cluster: Cluster, namespace: str, labels: Mapping[str, str] | None = None) -> list[Manifest]:
    """List the pods of a namespace that have all of these labels."""
    return cluster.find("v1", "Pod", namespace, selector(labels) if labels else None)


def selector(labels: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in labels.items())


def of_workload(cluster: Cluster, workload: Manifest) -> list[Manifest]:
    """List the pods of one workload that have not ended. For many workloads, use a PodIndex."""
    found = find(cluster, workload["metadata"]["namespace"], workload["spec"]["selector"]["matchLabels"])
    return [pod for pod in found if not has_ended(pod)]


def is_terminating(manifest: Manifest) -> bool:
    return "deletionTimestamp" in manifest["metadata"]


def not_terminating(pods: Iterable[Manifest]) -> list[Manifest]:
    return [pod for pod in pods if not is_terminating(pod)]


def has_ended(pod: Manifest) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def oldest_first(objects: Iterable[Manifest]) -> list[Manifest]:
    return sorted(objects, key=lambda each: each["metadata"]["creationTimestamp"])


def current(pods: list[Manifest]) -> list[Manifest]:
    """Keep the pods that have the same template as the youngest, and are not being deleted."""
    remaining = oldest_first(not_terminating(pods))
    return [pod for pod in remaining if _template_hash(pod) == _template_hash(remaining[-1])]


def _template_hash(pod: Manifest) -> str | None:
    labels: dict[str, str] = pod["metadata"]["labels"]
    return labels.get("pod-template-hash") or labels.get("controller-revision-hash")


def condition(manifest: Manifest, kind: str) -> Manifest:
    """Find one of an object's conditions by its type. The result is empty if there is none."""
    conditions: list[Manifest] = manifest.get("status", {}).get("conditions", [])
    for each in conditions:
        if each["type"] == kind:
            return each
    return {}


def is_ready(pod: Manifest) -> bool:
    return condition(pod, "Ready").get("status") == "True"


def containers(pod: Manifest) -> list[Manifest]:
    """List the status of each container, the init containers first."""
    return [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]


def has_started_main_container(pod: Manifest) -> bool:
    """Whether the kubelet has seen it start, at any time. Until then it serves no log of it."""
    statuses = pod["status"].get("containerStatuses", [])
    return bool(statuses and statuses[0].get("containerID"))


def start_failure(container: Manifest) -> str | None:
    """Say why the kubelet cannot start a container, if that is so."""
    waiting = container["state"].get("waiting", {})
    reason = waiting.get("reason")
    if reason not in _CANNOT_START:
        return None
    return f"{_CANNOT_START[reason]}: {waiting.get('message', reason)}"


def first_start_failure(pods: Iterable[Manifest]) -> str | None:
    for pod in pods:
        for container in containers(pod):
            if failure := start_failure(container):
                return failure
    return None


def last_exit(container: Manifest) -> Manifest | None:
    """Find how a container that is down last ended. An init container that has done its work counts as ready."""
    if container["ready"] or "running" in container["state"]:
        return None
    ended: Manifest | None = container["state"].get("terminated") or container.get("lastState", {}).get("terminated")
    return ended


def exit_count(container: Manifest) -> int:
    restarts: int = container["restartCount"]
    return restarts + 1 if last_exit(container) else restarts


def failing_containers(pods: Iterable[Manifest]) -> list[tuple[Manifest, Manifest]]:
    """List each container that cannot start or has exited, as a pair of its pod and its status."""
    failing = []
    for pod in pods:
        for container in containers(pod):
            if start_failure(container) or last_exit(container):
                failing.append((pod, container))
    return failing
