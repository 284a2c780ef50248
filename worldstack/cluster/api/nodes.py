"""Nodes that Kubernetes has lost."""

from collections.abc import Iterable

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.k8s.objects.common import Manifest


def pods_on_lost_nodes(cluster: Cluster, candidates: Iterable[Manifest]) -> dict[str, list[Manifest]]:
    """Group them by node. Kubernetes marks all of a lost node's pods as not ready, so no other node is read."""
    unready_by_node: dict[str, list[Manifest]] = {}
    for pod in candidates:
        node = pod["spec"].get("nodeName")
        if node and pod["status"].get("phase") == "Running" and not pods.is_ready(pod):
            unready_by_node.setdefault(node, []).append(pod)
    return {node: unready for node, unready in unready_by_node.items() if _is_lost(cluster, node, unready)}


def _is_lost(cluster: Cluster, name: str, its_pods: list[Manifest]) -> bool:
    try:
        node = cluster.read(f"/api/v1/nodes/{name}") or {}
    except ApiError:
        # Someone who may not read nodes can still see that Kubernetes is evicting the pods.
        reasons = [pods.condition(pod, "DisruptionTarget").get("reason") for pod in its_pods]
        return "DeletionByTaintManager" in reasons
    return pods.condition(node, "Ready").get("status") != "True"
