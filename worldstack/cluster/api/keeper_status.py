"""Asking the keeper in a pod for its status."""

import json

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.execute import execute
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import Manifest
from worldstack.k8s.objects.workloads import KEEPER_CONTAINER
from worldstack.keeper.formats.paths import PORT, SCRATCH
from worldstack.keeper.formats.status import PATH, KeeperStatus


def is_keeper_running(pod: Manifest) -> bool:
    statuses = pod["status"].get("initContainerStatuses", [])
    return any(each["name"] == KEEPER_CONTAINER and "running" in each["state"] for each in statuses)


def get_in_pod(cluster: Cluster, pod: Manifest, container: str, port: int, path: str) -> str:
    """Make an HTTP request to the pod's loopback, from a container that runs the keeper's image."""
    command = ["wget", "-Y", "off", "-qO-", f"http://127.0.0.1:{port}{path}"]
    return execute(cluster, pod, command, folder=SCRATCH, container=container)


def ask_keeper(cluster: Cluster, pod: Manifest, path: str) -> str:
    return get_in_pod(cluster, pod, KEEPER_CONTAINER, PORT, path)


def read_status(cluster: Cluster, pod: Manifest) -> KeeperStatus:
    """Raises WorldstackError if the keeper gives none."""
    text = ask_keeper(cluster, pod, PATH)
    try:
        return KeeperStatus.from_fields(json.loads(text))
    except (ValueError, TypeError):
        raise WorldstackError(f"The keeper in pod {pod['metadata']['name']} broke off its answer.") from None


def status_if_any(cluster: Cluster, pod: Manifest) -> KeeperStatus | None:
    """Like `read_status`, for a pod whose keeper may not have started yet."""
    if not is_keeper_running(pod):
        return None
    try:
        return read_status(cluster, pod)
    except WorldstackError:
        return None


def running_pod(cluster: Cluster, own: list[Manifest]) -> Manifest | None:
    """Find which of an instance's pods has its world. After a failed release, that is not the newest."""
    candidates = pods.not_terminating(own)
    if len(candidates) > 1:
        for pod in candidates:
            status = status_if_any(cluster, pod)
            if status and status.holds_lease:
                return pod
    return next(filter(pods.is_ready, candidates), None)


def status_of_running_pod(cluster: Cluster, own: list[Manifest]) -> KeeperStatus | None:
    pod = running_pod(cluster, own)
    return status_if_any(cluster, pod) if pod else None
