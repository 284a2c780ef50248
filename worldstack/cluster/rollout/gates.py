"""Waiting until a running gate has read a ConfigMap that has changed."""

from collections.abc import Callable
from datetime import UTC, datetime

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.waiting import wait_while
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import HELPER_LABEL, Manifest

_TRIES = 60
_SECONDS_PER_TRY = 2


def await_replicas(
    cluster: Cluster, namespace: str, gate: str, has_obeyed: Callable[[Manifest], bool], done: str
) -> None:
    """A kubelet may refresh a pod before it has heard of the ConfigMap's change, so one try is not always enough."""

    def find_lagging() -> list[Manifest]:
        replicas = pods.find(cluster, namespace, {HELPER_LABEL: gate})
        return [pod for pod in pods.not_terminating(replicas) if pods.is_ready(pod) and not has_obeyed(pod)]

    lagging = find_lagging()
    for _ in range(_TRIES):
        if not lagging:
            return
        _refresh_config_maps(cluster, lagging)
        lagging = wait_while(find_lagging, _SECONDS_PER_TRY)
    if lagging:
        seconds = _TRIES * _SECONDS_PER_TRY
        raise WorldstackError(f"Not every replica of {gate} has {done} after {seconds} s. Run this again.")


def _refresh_config_maps(cluster: Cluster, replicas: list[Manifest]) -> None:
    """A kubelet looks at a pod's ConfigMaps only once a minute, or when the pod changes."""
    for pod in replicas:
        cluster.merge(pod, {"metadata": {"annotations": {"worldstack.dev/told": datetime.now(UTC).isoformat()}}})
