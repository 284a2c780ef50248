"""Nodes that Kubernetes has lost."""

from collections.abc import Iterable
from contextlib import suppress

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.k8s.objects.common import Manifest


def pods_on_lost_nodes(cluster: Cluster, own: Iterable[Manifest]) -> dict[str, list[Manifest]]:
    """By node. Kubernetes marks all of a lost node's pods as not ready, so only those pods' nodes are read."""
    by_node: dict[str, list[Manifest]] = {}
    for pod in own:
        if pod["spec"].get("nodeName") and pod["status"].get("phase") == "Running" and not pods.is_ready(pod):
            by_node.setdefault(pod["spec"]["nodeName"], []).append(pod)
    return {name: found for name, found in by_node.items() if _is_lost(cluster, name, found)}


def _is_lost(cluster: Cluster, name: str, own: list[Manifest]) -> bool:
    with suppress(ApiError):
        return pods.condition(cluster.read(f"/api/v1/nodes/{name}") or {}, "Ready").get("status") != "True"
    return any(pods.condition(pod, "DisruptionTarget").get("reason") == "DeletionByTaintManager" for pod in own)
