"""What a rollout needs to know, and do, while two pods of one instance exist."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from textwrap import indent
from typing import Literal, NamedTuple

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster, in_parallel
from worldstack.cluster.api.keeper_status import has_keeper, running_pod, status_if_any
from worldstack.cluster.api.waiting import polling
from worldstack.errors import WorldstackError
from worldstack.field_paths import value_at
from worldstack.k8s.objects.common import COMPONENT_LABEL, INSTANCE_LABEL, Manifest, key_of
from worldstack.k8s.objects.pods import never_beside
from worldstack.keeper.checkpoints.health import describe_loss
from worldstack.keeper.formats.status import KeeperStatus
from worldstack.keeper.formats.subjects import RECONNECT_SECONDS

HOLDUP_SECONDS = 35
"""A keeper tries a handover again within 30 s, so what it said before this run may no longer be true."""
WAYS_ON = (
    "The rollout ends by itself once that is mended. "
    "To go ahead now, and lose what is not saved, use `worldstack restart --force`, or give --force to a restore."
)
_REVISION = ("metadata", "annotations", "deployment.kubernetes.io/revision")


class Holdup(NamedTuple):
    """Why an instance's newest pod does not run its world."""

    what: str
    kind: Literal["given back", "not handed over", "waiting"]
    is_lasting: bool


def find_holdup(cluster: Cluster, workload: Manifest, own: list[Manifest]) -> Holdup | None:
    living = [pod for pod in own if "deletionTimestamp" not in pod["metadata"]]
    newest = [pod for pod in living if len(living) == 1 or _is_newest(cluster, workload, pod)]
    new = status_if_any(cluster, newest[0]) if newest else None
    if not new or not (new.has_given_back or new.obstacle or new.state == "Waiting"):
        return None
    others = filter(None, (status_if_any(cluster, pod) for pod in living if pod is not newest[0]))
    old = next((each for each in others if each.holds_lease), None)
    if new.has_given_back:
        return _given_back(cluster, newest[0], new, old)
    if old and old.is_playing and (old.obstacle or new.obstacle):
        what = f"was not handed over, and plays on in its old pod: {old.obstacle or new.obstacle}"
        return Holdup(what, "not handed over", old.is_stuck or new.is_stuck)
    if new.obstacle:
        cannot = "cannot show that it saves" if new.is_playing else "will not start"
        return Holdup(f"{cannot}: {new.obstacle}", "waiting", new.is_stuck)
    return None


def _given_back(cluster: Cluster, pod: Manifest, new: KeeperStatus, old: KeeperStatus | None) -> Holdup | None:
    # The kubelet gives no log of a container until it has noticed that it started.
    container: Manifest = next(iter(pod["status"].get("containerStatuses", [])), {})
    if not container.get("containerID"):
        return None
    plays_on = bool(old and old.is_playing)
    what = "went back to its old pod, which plays on." if plays_on else "went back to its old pod."
    if new.lost_seconds:
        what += f" It {describe_loss(new.lost_seconds)}, which the new engine had acknowledged."
    words = indent(pods.last_words(cluster, pod, container), "  ")
    what += f" The new engine {new.failure}\nThe last words of shard in pod {pod['metadata']['name']}:\n{words}"
    return Holdup(what, "given back", is_lasting=plays_on or not old)


def require_saving(cluster: Cluster, declared: Manifest, live: Manifest) -> None:
    """Before a change that deletes a world's pod outright, with no second pod to refuse."""
    is_outright = (
        declared["spec"].get("replicas") == 0 or value_at(declared, ("spec", "strategy", "type")) == "Recreate"
    )
    if not (is_outright and live["spec"]["replicas"] and has_keeper(live["spec"]["template"]["spec"])):
        return
    selector = ",".join(f"{name}={value}" for name, value in live["spec"]["selector"]["matchLabels"].items())
    for _ in polling(HOLDUP_SECONDS):
        pod = running_pod(cluster, cluster.find("v1", "Pod", live["metadata"]["namespace"], selector))
        status = status_if_any(cluster, pod) if pod else None
        if not (status and status.overdue_seconds):
            return
    assert status
    raise WorldstackError(
        f"{key_of(live)} was not stopped, and plays on: it has not saved for {status.unsaved_seconds} s. "
        "Mend that and run this again. To lose what is not saved, use `worldstack restart --force` first."
    )


def unsafe_stops(cluster: Cluster, objects: Sequence[Manifest]) -> list[str]:
    """A problem for each instance that a run would stop though it does not save. Its gate and NATS may stop with it."""
    shards = [each for each in objects if each["kind"] == "Deployment" and INSTANCE_LABEL in each["metadata"]["labels"]]
    stopped = {key_of(each): each for each in shards if each["spec"].get("replicas") == 0}

    def problems(live: Manifest) -> list[str]:
        try:
            require_saving(cluster, stopped[key_of(live)], live)
        except WorldstackError as error:
            return [str(error)]
        return []

    return [each for found in in_parallel(problems, cluster.get_all(stopped.values()).values()) for each in found]


def stop_old_pods(cluster: Cluster, workload: Manifest, own: list[Manifest]) -> bool:
    """Once the newest pod waits for the world. An old pod that is being deleted hands it over whatever is wrong.

    Returns whether that is done.
    """
    old = [pod for pod in own if not _is_newest(cluster, workload, pod)]
    if old and not any(status_if_any(cluster, pod) for pod in own if pod not in old):
        return False
    for pod in old:
        cluster.merge(_replica_set(pod), {"spec": {"replicas": 0}})  # Deleting the pod would only bring another.
    return True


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


def _is_newest(cluster: Cluster, workload: Manifest, pod: Manifest) -> bool:
    """After a rollback, the newest template's pod is not the youngest."""
    return bool(value_at(cluster.get(_replica_set(pod)), _REVISION) == value_at(workload, _REVISION))


def _replica_set(pod: Manifest) -> Manifest:
    place = {"name": pod["metadata"]["ownerReferences"][0]["name"], "namespace": pod["metadata"]["namespace"]}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": place}
