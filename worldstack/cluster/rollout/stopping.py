"""Stopping a world's pod without a handover: the checks that come first, and the forced stop."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import ApiError, Cluster, in_parallel
from worldstack.cluster.api.keeper_status import running_pod, status_if_any, status_of_running_pod
from worldstack.cluster.api.waiting import wait_for, wait_while
from worldstack.cluster.rollout import handovers
from worldstack.cluster.rollout.faults import START_SECONDS
from worldstack.cluster.rollout.readiness import is_observed
from worldstack.errors import WorldstackError, could_not_check
from worldstack.history.checks.stops import NO_KEEPER, hands_over, not_saving
from worldstack.k8s.objects.common import COMPONENT_LABEL, Manifest, key_of
from worldstack.k8s.objects.workloads import has_keeper
from worldstack.keeper.formats.status import KeeperStatus
from worldstack.keeper.formats.subjects import RECONNECT_SECONDS

_NATS_RESTART_SECONDS = 120


def require_safe_update(cluster: Cluster, declared: Manifest, live: Manifest) -> None:
    """Refuse to update a workload if its world could not move to the new pod, or could lose play on the way."""
    if has_keeper(declared["spec"]["template"]["spec"]):
        own = pods.of_workload(cluster, live)
        if handovers.is_blocked_by_pod_without_keeper(declared, own):
            raise WorldstackError(f"{key_of(live)} {NO_KEEPER}")
        for pod in handovers.pods_without_keeper(own):
            _require_settled_nats(cluster, live, pod)
    require_saving(cluster, declared, live)


def require_saving(cluster: Cluster, declared: Manifest, live: Manifest) -> None:
    """Refuse a change that deletes a world's pod outright while its saves are overdue."""
    if hands_over(declared) and not _runs_in_unready_pod(cluster, live):
        return
    if overdue := _status_if_overdue(cluster, live):
        raise WorldstackError(not_saving(key_of(live), overdue.unsaved_seconds))


def _runs_in_unready_pod(cluster: Cluster, live: Manifest) -> bool:
    """As a release on probation or in its soak does. Kubernetes deletes such a pod at the start of the next rollout."""
    if live["status"].get("replicas", 0) < 2:
        return False
    pod = running_pod(cluster, pods.of_workload(cluster, live))
    return bool(pod and not pods.is_ready(pod))


def overdue_saves(cluster: Cluster, shards: Sequence[Manifest]) -> dict[str, int]:
    """For each of these that runs and has stopped saving, the seconds since its last save."""
    live = cluster.get_all(shards)
    statuses = in_parallel(lambda workload: _status_if_overdue(cluster, workload), live.values())
    return {key: status.unsaved_seconds for key, status in zip(live, statuses, strict=True) if status}


def running_without_keeper(cluster: Cluster, shards: Sequence[Manifest]) -> frozenset[str]:
    if not shards:
        return frozenset()
    try:
        index = pods.PodIndex(pods.find(cluster, shards[0]["metadata"]["namespace"]))
    except ApiError as error:
        could_not_check(f"that each running instance has a keeper to hand its world over: {error}", "keepers")
        return frozenset()
    return frozenset(key_of(each) for each in shards if handovers.pods_without_keeper(index.of(each)))


def _status_if_overdue(cluster: Cluster, live: Manifest) -> KeeperStatus | None:
    """A save that is overdue is given some time to land."""
    if not live["spec"]["replicas"] or not has_keeper(live["spec"]["template"]["spec"]):
        return None

    def look() -> KeeperStatus | None:
        status = status_of_running_pod(cluster, pods.of_workload(cluster, live))
        return status if status and status.overdue_seconds else None

    return wait_while(look, handovers.HOLDUP_SECONDS)


def force_old_pods_out(cluster: Cluster, workload: Manifest) -> None:
    """Stop an instance's old pods once its newest pod asks for the world.

    A pod that is being deleted hands its world over whatever is wrong.
    """
    if not has_keeper(workload["spec"]["template"]["spec"]):
        return
    old_pods = wait_for(
        lambda: _replaceable_pods(cluster, workload), until=lambda seen: seen is not None, timeout=START_SECONDS
    )
    for pod in old_pods or []:
        # Deleting the pod would only make its ReplicaSet start another.
        cluster.merge(handovers.replica_set_of(pod), {"spec": {"replicas": 0}})


def _replaceable_pods(cluster: Cluster, workload: Manifest) -> list[Manifest] | None:
    """List the pods of older templates. Returns None while no new keeper is there to take their world."""
    live = cluster.get(workload)
    if not live or not is_observed(live):
        return None
    own = pods.of_workload(cluster, live)
    if handovers.is_blocked_by_pod_without_keeper(live, own):
        return []  # No new keeper will come. The wait for the rollout says what to do.
    old = [pod for pod in own if not handovers.has_newest_template(cluster, live, pod)]
    new = [pod for pod in own if pod not in old]
    if old and not any(status_if_any(cluster, pod) for pod in new):
        return None
    return old


def _require_settled_nats(cluster: Cluster, workload: Manifest, pod: Manifest) -> None:
    """Give an engine time to find a NATS that has just restarted, as it may have in the same run.

    No keeper is there to say whether the engine's final save can land.
    """

    def unsettled_servers() -> list[Manifest]:
        servers = pods.find(cluster, pod["metadata"]["namespace"], {COMPONENT_LABEL: "nats"})
        created = pod["metadata"]["creationTimestamp"]
        restarted = [each for each in servers if each["metadata"]["creationTimestamp"] > created]
        return [each for each in restarted if not _has_been_ready_for(each, RECONNECT_SECONDS)]

    if wait_while(unsettled_servers, _NATS_RESTART_SECONDS):
        raise WorldstackError(
            f"{key_of(workload)} was not stopped, and plays on: its NATS is not ready, so it could not save. "
            "Mend that and run this again."
        )


def _has_been_ready_for(pod: Manifest, seconds: float) -> bool:
    if not pods.is_ready(pod):
        return False
    since = datetime.fromisoformat(pods.condition(pod, "Ready")["lastTransitionTime"])
    return datetime.now(UTC) - since > timedelta(seconds=seconds)
