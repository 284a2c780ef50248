"""Finding out why an instance's world has not moved to its newest pod."""

from enum import Enum, auto
from typing import NamedTuple

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.keeper_status import status_if_any
from worldstack.cluster.rollout.faults import quote_log
from worldstack.field_paths import value_at
from worldstack.history.checks.stops import NO_KEEPER, hands_over
from worldstack.k8s.objects.common import Manifest
from worldstack.k8s.objects.workloads import has_keeper
from worldstack.keeper.checkpoints.health import describe_loss
from worldstack.keeper.formats.status import KeeperStatus

HOLDUP_SECONDS = 35
"""A keeper tries a handover again within 30 s, so what it said before this run may no longer be true."""
_NO_WAY_BACK = (
    "It stays on that release, with its world as it is: the old one may not read that world, or has no pod left. "
    "Deploy a fix, or use `worldstack rollback`. If the cause has passed, `worldstack restart` has it judged again."
)
_REVISION = ("metadata", "annotations", "deployment.kubernetes.io/revision")


class Cause(Enum):
    NO_KEEPER = auto()
    """The old pod has no keeper, and nothing will stop it."""
    GIVEN_BACK = auto()
    """The new release failed, and the old pod has the world again."""
    NOT_HANDED_OVER = auto()
    """The old pod plays on, since it cannot stop safely."""
    WAITING = auto()
    """The new pod cannot start the world, or cannot show that it saves."""
    SOAKING = auto()
    FAILED_SOAK = auto()
    """The new release has failed, and still has the world."""


class Holdup(NamedTuple):
    cause: Cause
    description: str
    """Follows the instance's name in a sentence."""
    is_lasting: bool


def find_holdup(cluster: Cluster, workload: Manifest, own: list[Manifest]) -> Holdup | None:
    """Ask the keepers in a live workload's pods, which are `own`."""
    if is_blocked_by_pod_without_keeper(workload, own):
        return Holdup(Cause.NO_KEEPER, NO_KEEPER, is_lasting=True)
    remaining = pods.not_terminating(own)
    new_pod = _newest_pod(cluster, workload, remaining)
    if not new_pod:
        return None
    new = status_if_any(cluster, new_pod)
    if new and new.is_soaking:
        return _soaking(new)
    if new and new.has_failed_soak and new.holds_lease:
        return _failed_soak(new)
    if not new or not (new.has_given_back or new.obstacle or new.is_waiting):
        return None
    old_pods = [pod for pod in remaining if pod is not new_pod]
    old = _status_of_lease_holder(cluster, old_pods)

    if new.has_given_back:
        return _given_back(cluster, new_pod, new, old, bool(old_pods))
    if old and old.is_playing and (old.obstacle or new.obstacle):
        description = f"was not handed over, and plays on in its old pod: {old.obstacle or new.obstacle}"
        return Holdup(Cause.NOT_HANDED_OVER, description, old.is_stuck or new.is_stuck)
    if new.obstacle and new.is_playing:
        return Holdup(Cause.WAITING, f"cannot show that it saves: {new.obstacle}", new.is_stuck)
    if new.obstacle:
        return Holdup(Cause.WAITING, f"will not start: {new.obstacle}", new.is_stuck)
    return None


def pods_without_keeper(own: list[Manifest]) -> list[Manifest]:
    return [pod for pod in pods.not_terminating(own) if not has_keeper(pod["spec"])]


def is_blocked_by_pod_without_keeper(workload: Manifest, own: list[Manifest]) -> bool:
    """Such a pod lets no other be scheduled beside it, and Kubernetes keeps it until another is ready."""
    return hands_over(workload) and bool(pods_without_keeper(own))


def has_newest_template(cluster: Cluster, workload: Manifest, pod: Manifest) -> bool:
    """Judge by the revision of its ReplicaSet. After a rollback, the youngest pod has an older template."""
    replica_set = cluster.get(replica_set_of(pod))
    return bool(value_at(replica_set, _REVISION) == value_at(workload, _REVISION))


def replica_set_of(pod: Manifest) -> Manifest:
    place = {"name": pod["metadata"]["ownerReferences"][0]["name"], "namespace": pod["metadata"]["namespace"]}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": place}


def _newest_pod(cluster: Cluster, workload: Manifest, candidates: list[Manifest]) -> Manifest | None:
    if len(candidates) == 1:
        return candidates[0]
    return next((pod for pod in candidates if has_newest_template(cluster, workload, pod)), None)


def _status_of_lease_holder(cluster: Cluster, candidates: list[Manifest]) -> KeeperStatus | None:
    for pod in candidates:
        status = status_if_any(cluster, pod)
        if status and status.holds_lease:
            return status
    return None


def _soaking(new: KeeperStatus) -> Holdup:
    how_long = f"for {new.soak_seconds_left:,} s more" if new.soak_seconds_left else "until its tick rate is known"
    return Holdup(Cause.SOAKING, f"runs the new release, and is watched {how_long}", is_lasting=False)


def _failed_soak(new: KeeperStatus) -> Holdup:
    verdict = f"runs a release that has failed. The new engine {new.failure}"
    if not new.is_going_back:
        return Holdup(Cause.FAILED_SOAK, f"{verdict}\n{_NO_WAY_BACK}", is_lasting=True)
    description = f"{verdict}\nIt goes back to its old pod as soon as that loses no play."
    if new.obstacle:
        description += f" So far, {new.obstacle}"
    return Holdup(Cause.FAILED_SOAK, description, new.is_stuck)


def _given_back(
    cluster: Cluster, new_pod: Manifest, new: KeeperStatus, old: KeeperStatus | None, has_old_pod: bool
) -> Holdup | None:
    if not pods.has_started_main_container(new_pod):
        return None  # Its log cannot be quoted yet.
    plays_on = bool(old and old.is_playing)
    description = "went back to its old pod, which plays on." if plays_on else "went back to its old pod."
    if new.lost_seconds:
        description += f" It {describe_loss(new.lost_seconds)}, which the new engine had acknowledged."
    engine = new_pod["status"]["containerStatuses"][0]
    description += f" The new engine {new.failure}\n{quote_log(cluster, new_pod, engine)}"
    return Holdup(Cause.GIVEN_BACK, description, is_lasting=plays_on or not has_old_pod)
