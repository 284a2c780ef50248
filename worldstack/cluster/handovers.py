"""What a rollout needs to know, and do, while two pods of one instance exist."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from textwrap import indent

from worldstack.cluster import pods
from worldstack.cluster.client import ApiError, Cluster
from worldstack.k8s.objects import COMPONENT_LABEL, INSTANCE_LABEL, Manifest
from worldstack.k8s.paths import value_at
from worldstack.k8s.pods import never_beside
from worldstack.keeper.formats.subjects import RECONNECT_SECONDS

_REVISION = ("metadata", "annotations", "deployment.kubernetes.io/revision")


def failed_handover(cluster: Cluster, workload: Manifest, own: list[Manifest]) -> str | None:
    """Why the newest pod gave its world back, with its engine's last words."""
    for pod in pods.current(own) if len(own) > 1 else []:
        said = _standing(cluster, pod)
        # The kubelet gives no log of a container until it has noticed that it started.
        has_log = any(each.get("containerID") for each in pod["status"].get("containerStatuses", [])[:1])
        if said.get("standing") == "failed" and has_log and _is_newest(cluster, workload, pod):
            words = indent(pods.last_words(cluster, pod, pod["status"]["containerStatuses"][0]), "  ")
            return (
                f"went back to its old pod, which plays on. The new engine {said['message']}\n"
                f"The last words of shard in pod {pod['metadata']['name']}:\n{words}"
            )
    return None


def obstacle(cluster: Cluster, own: list[Manifest]) -> str | None:
    """Why the newest pod does not get the lease."""
    said = [_standing(cluster, pod) for pod in pods.current(own)]
    return next((f"{each['message']}." for each in said if each.get("standing") == "waiting" and each["message"]), None)


def stop_pod_without_lease(cluster: Cluster, workload: Manifest, own: list[Manifest], was_blocked: bool) -> bool:
    """A pod of 0.1.0, or one with no keeper, lets no other be scheduled beside it. So it stops first, as it expects.

    Returns whether one is still there. Pass that in at the next look.
    """
    if INSTANCE_LABEL not in workload["metadata"]["labels"] or workload["spec"]["strategy"]["type"] == "Recreate":
        return False
    ((kind, (term,)),) = never_beside(workload["spec"]["selector"]["matchLabels"])["podAntiAffinity"].items()
    blocking = [pod for pod in own if term in (value_at(pod, ("spec", "affinity", "podAntiAffinity", kind)) or [])]
    for pod in blocking:
        if (
            "deletionTimestamp" not in pod["metadata"]
            and not _is_newest(cluster, workload, pod)
            and _can_save(cluster, pod)
        ):
            cluster.merge(_replica_set(pod), {"spec": {"replicas": 0}})
    for pod in own if was_blocked and not blocking else []:
        if not pod["spec"].get("nodeName"):  # The scheduler would not try it again for five minutes.
            cluster.delete(pod)
    return bool(blocking)


def _can_save(cluster: Cluster, pod: Manifest) -> bool:
    """Not if its NATS has just restarted, as the same run may have had it do."""
    servers = cluster.find("v1", "Pod", pod["metadata"]["namespace"], f"{COMPONENT_LABEL}=nats")
    settled = f"{datetime.now(UTC) - timedelta(seconds=RECONNECT_SECONDS):%Y-%m-%dT%H:%M:%SZ}"
    return all(
        pods.is_ready(each) and pods.condition(each, "Ready")["lastTransitionTime"] < settled
        for each in servers
        if each["metadata"]["creationTimestamp"] > pod["metadata"]["creationTimestamp"]
    )


def _standing(cluster: Cluster, pod: Manifest) -> Manifest:
    with suppress(ApiError):  # Its keeper has not started.
        if pod["status"].get("containerStatuses") and not pods.is_ready(pod):
            return pods.keeper_standing(cluster, pod)
    return {}


def _is_newest(cluster: Cluster, workload: Manifest, pod: Manifest) -> bool:
    """After a rollback, the newest template's pod is not the youngest."""
    return bool(value_at(cluster.get(_replica_set(pod)), _REVISION) == value_at(workload, _REVISION))


def _replica_set(pod: Manifest) -> Manifest:
    place = {"name": pod["metadata"]["ownerReferences"][0]["name"], "namespace": pod["metadata"]["namespace"]}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": place}
