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


def has_keeper(pod_spec: Manifest) -> bool:
    return any(each["name"] == KEEPER_CONTAINER for each in pod_spec.get("initContainers", []))


def ask_keeper(cluster: Cluster, pod: Manifest, path: str) -> str:
    command = ["wget", "-Y", "off", "-qO-", f"http://127.0.0.1:{PORT}{path}"]
    return execute(cluster, pod, command, folder=SCRATCH, container=KEEPER_CONTAINER)


def read_status(cluster: Cluster, pod: Manifest) -> KeeperStatus:
    """Raises WorldstackError if it gives none."""
    text = ask_keeper(cluster, pod, PATH)
    try:
        return KeeperStatus.from_fields(json.loads(text))
    except (ValueError, TypeError):
        raise WorldstackError(f"The keeper in pod {pod['metadata']['name']} broke off its answer.") from None


def status_if_any(cluster: Cluster, pod: Manifest) -> KeeperStatus | None:
    """For explaining a pod that is not ready. A keeper that has yet to start has nothing to say."""
    states = {each["name"]: each["state"] for each in pod["status"].get("initContainerStatuses", [])}
    if "running" not in states.get(KEEPER_CONTAINER, {}):
        return None
    try:
        return read_status(cluster, pod)
    except WorldstackError:
        return None


def running_pod(cluster: Cluster, own: list[Manifest]) -> Manifest | None:
    """The one of an instance's pods that has its world. After a failed release that is not the newest."""
    living = [pod for pod in own if "deletionTimestamp" not in pod["metadata"]]
    for pod in living if len(living) > 1 else []:
        status = status_if_any(cluster, pod)
        if status and status.holds_lease:
            return pod
    return next(filter(pods.is_ready, living), None)
