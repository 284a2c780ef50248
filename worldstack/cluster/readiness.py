"""Waiting for workloads, and saying within seconds why one will never be ready."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from textwrap import indent
from typing import NamedTuple

from worldstack.cluster import handovers, pods
from worldstack.cluster.client import ApiError, Cluster
from worldstack.cluster.waiting import polling
from worldstack.errors import WorldstackError, could_not_check
from worldstack.k8s.objects import Manifest, key_of

WORKLOAD_KINDS = ("Deployment", "StatefulSet")
DEFAULT_TIMEOUT = 600
FAULT_SECONDS = 15
"""Seconds that a fault must last to count. Kubernetes retries a failed pull or start after 10."""


class Look(NamedTuple):
    started: list[str]
    """The keys of those that have just become ready."""
    waiting: list[str]
    """The names of those that have yet to."""


@dataclass
class _Progress:
    """What one workload has done since we began to watch it."""

    exits_before: dict[tuple[str, str], int] = field(default_factory=dict)
    troubled_since: float | None = None
    is_first_look: bool = True
    is_blocked: bool = False


def await_workloads(
    cluster: Cluster, workloads: Iterable[Manifest], timeout: float = DEFAULT_TIMEOUT
) -> Iterator[Look]:
    """Follow workloads of one namespace until each runs its newest template, or has no pods if it is stopped.

    Each step is one look. Raises WorldstackError if one has failed.
    """
    waiting = {key_of(workload): workload for workload in workloads}
    progress = {key: _Progress() for key in waiting}
    for waited in polling():
        live, started = cluster.get_all(waiting.values()), []
        index = pods.PodIndex(cluster.find("v1", "Pod", next(iter(waiting.values()))["metadata"]["namespace"]))
        for key in list(waiting):
            if key not in live:
                raise WorldstackError(
                    f"{key} is in the stack's state, but not in the cluster. Run `pulumi up --refresh`."
                )
            own = index.of(live[key])
            if is_ready(live[key], own) and _has_its_world(cluster, key, own):
                del waiting[key]
                started += [key] if not progress[key].is_first_look and live[key]["spec"]["replicas"] else []
            elif failure := _failure(cluster, live[key], own, progress[key], waited):
                raise WorldstackError(f"{key} {failure}")
            elif waited > timeout:
                reason = handovers.obstacle(cluster, own) or unready_reason(own)
                raise WorldstackError(f"{key} is not ready after {timeout:.0f} s: {reason}")
        yield Look(started, [key.partition("/")[2] for key in waiting])
        if not waiting:
            return


def is_ready(workload: Manifest, own: list[Manifest]) -> bool:
    wanted, status = workload["spec"]["replicas"], workload["status"]
    counts = {status.get(count, 0) for count in ("replicas", "updatedReplicas", "availableReplicas")}
    if not _is_observed(workload) or counts != {wanted}:
        return False
    return sum(map(pods.is_ready, pods.current(own))) >= wanted if wanted else not own


def _has_its_world(cluster: Cluster, key: str, own: list[Manifest]) -> bool:
    """An engine opens its port whether or not it has restored its world. Its keeper knows at its first save."""
    for pod in pods.current(own):
        try:
            announced = pods.keeper_standing(cluster, pod)
        except ApiError as error:
            could_not_check(f"that {key} has its world: {error}")
            continue
        if announced.get("standing") == "shrunk":
            raise WorldstackError(f"{key} {announced['message']}")
        if announced.get("standing") == "proving":
            return False
    return True


def unready_reason(own: list[Manifest]) -> str:
    """Why a workload that has not failed is not ready yet."""
    for pod in own:
        if "deletionTimestamp" in pod["metadata"]:
            return f"pod {pod['metadata']['name']} is still stopping."
    for pod in own:
        if (scheduled := pods.condition(pod, "PodScheduled")).get("status") == "False":
            return f"pod {pod['metadata']['name']} has no node: {scheduled.get('message')}"
        if not pods.is_ready(pod):
            started = all(
                "running" in each["state"] for each in pod["status"].get("containerStatuses", [{"state": {}}])
            )
            why = "fails its readiness probe" if started else "has not started; `kubectl describe` shows its events"
            return f"pod {pod['metadata']['name']} {why}."
    return "it is rolling out." if own else "it has no pod; `kubectl describe` shows its events."


def _is_observed(workload: Manifest) -> bool:
    return bool(workload["status"].get("observedGeneration", 0) >= workload["metadata"]["generation"])


def _failure(cluster: Cluster, workload: Manifest, own: list[Manifest], progress: _Progress, now: float) -> str | None:
    """One crash may be a dependency that was late. Two in our sight, or a fault that outlasts a retry, is a failure."""
    is_first_look, progress.is_first_look = progress.is_first_look, False
    if not _is_observed(workload):
        return None
    progress.is_blocked = handovers.stop_pod_without_lease(cluster, workload, own, progress.is_blocked)
    if failure := handovers.failed_handover(cluster, workload, own):
        return failure
    rejected = pods.condition(workload, "ReplicaFailure")
    faults, most_exits = [], 0
    for pod in pods.current(own) if workload["status"].get("updatedReplicas") else []:
        for container in pods.containers(pod):
            identity = (pod["metadata"]["uid"], container["name"])
            before = progress.exits_before.setdefault(identity, pods.exits(container) if is_first_look else 0)
            if pods.start_failure(container) or pods.last_exit(container):
                faults.append((pod, container))
                most_exits = max(most_exits, pods.exits(container) - before)
    if not faults and rejected.get("status") != "True":
        return None
    progress.troubled_since = progress.troubled_since or now
    if most_exits < 2 and now - progress.troubled_since < FAULT_SECONDS:
        return None
    return describe_fault(cluster, *faults[0]) if faults else f"cannot make its pod: {rejected['message']}"


def describe_fault(cluster: Cluster, pod: Manifest, container: Manifest) -> str:
    if failure := pods.start_failure(container):
        return failure
    ended = pods.last_exit(container) or {}
    how = f"status {ended.get('exitCode')}" + (", out of memory" if ended.get("reason") == "OOMKilled" else "")
    words = indent(pods.last_words(cluster, pod, container), "  ")
    return f"keeps exiting ({how}). The last words of {container['name']} in pod {pod['metadata']['name']}:\n{words}"
