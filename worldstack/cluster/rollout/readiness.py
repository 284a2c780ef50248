"""Waiting for workloads, and saying within seconds why one will never be ready."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from textwrap import indent
from typing import NamedTuple

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster, in_parallel
from worldstack.cluster.api.keeper_status import has_keeper, read_status
from worldstack.cluster.api.waiting import polling
from worldstack.cluster.rollout import handovers
from worldstack.errors import WorldstackError, warn
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.keeper.checkpoints.health import describe_loss
from worldstack.keeper.formats.status import KeeperStatus

WORKLOAD_KINDS = ("Deployment", "StatefulSet")
DEFAULT_TIMEOUT = 600
FAULT_SECONDS = 15
"""Seconds that a fault must last to count. Kubernetes retries a failed pull or start after 10."""
_ASKING_SECONDS = 2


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
    asked_at: float = 0
    unanswered_since: float | None = None


def await_workloads(
    cluster: Cluster, workloads: Iterable[Manifest], timeout: float = DEFAULT_TIMEOUT, is_forced: bool = False
) -> Iterator[Look]:
    """Follow workloads of one namespace until each runs its newest template, or has no pods if it is stopped.

    Each step is one look. Raises WorldstackError if one has failed, or has lost play and was not forced.
    """
    waiting = {key_of(workload): workload for workload in workloads}
    progress = {key: _Progress() for key in waiting}
    for waited in polling():
        live, started = cluster.get_all(waiting.values()), []
        index = pods.PodIndex(cluster.find("v1", "Pod", next(iter(waiting.values()))["metadata"]["namespace"]))
        if missing := [key for key in waiting if key not in live]:
            raise WorldstackError(
                f"{missing[0]} is in the stack's state, but not in the cluster. Run `pulumi up --refresh`."
            )
        own = {key: index.of(live[key]) for key in waiting}
        ready = [key for key in waiting if is_ready(live[key], own[key])]
        statuses = in_parallel(partial(_statuses, cluster), (own[key] for key in ready))
        for key, found in zip(ready, statuses, strict=True):
            if _has_its_world(cluster, key, found, progress[key], waited, is_forced):
                del waiting[key]
                started += [key] if not progress[key].is_first_look and live[key]["spec"]["replicas"] else []
        for key in waiting:
            if failure := _failure(cluster, live[key], own[key], progress[key], waited):
                raise WorldstackError(f"{key} {failure}")
            if waited > timeout:
                holdup = handovers.find_holdup(cluster, live[key], own[key])
                reason = f"it {holdup.what}" if holdup else unready_reason(own[key])
                raise WorldstackError(f"{key} is not ready after {timeout:.0f} s: {reason}")
        yield Look(started, [key.partition("/")[2] for key in waiting])
        if not waiting:
            return


def is_ready(workload: Manifest, own: list[Manifest]) -> bool:
    wanted, status = workload["spec"]["replicas"], workload["status"]
    counts = {status.get(count, 0) for count in ("replicas", "updatedReplicas", "availableReplicas")}
    if not is_observed(workload) or counts != {wanted}:
        return False
    return sum(map(pods.is_ready, pods.current(own))) >= wanted if wanted else not own


def _statuses(cluster: Cluster, own: list[Manifest]) -> list[KeeperStatus] | WorldstackError:
    try:
        return [read_status(cluster, pod) for pod in pods.current(own) if has_keeper(pod["spec"])]
    except WorldstackError as error:
        return error


def _has_its_world(
    cluster: Cluster,
    key: str,
    found: list[KeeperStatus] | WorldstackError,
    progress: _Progress,
    now: float,
    is_forced: bool,
) -> bool:
    """An engine opens its port whether or not it runs its world. Only its keeper knows, and no answer is no success."""
    if isinstance(found, WorldstackError):
        progress.unanswered_since = progress.unanswered_since or now
        if now - progress.unanswered_since > handovers.HOLDUP_SECONDS:
            raise WorldstackError(f"{key} may not be running its world, since its keeper gives no status. {found}")
        return False
    progress.unanswered_since = None
    for status in found:
        if not status.is_proven:
            return False
        if status.failure:
            raise WorldstackError(f"{key} {status.failure}")
        if status.lost_seconds and status.seconds_since_loss < time.monotonic() - cluster.opened_at:
            loss = f"{key} runs its new release, but on the way it {describe_loss(status.lost_seconds)}."
            if not is_forced:
                raise WorldstackError(loss)
            warn(loss)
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


def is_observed(workload: Manifest) -> bool:
    return bool(workload["status"].get("observedGeneration", 0) >= workload["metadata"]["generation"])


def _failure(cluster: Cluster, workload: Manifest, own: list[Manifest], progress: _Progress, now: float) -> str | None:
    """One crash may be a dependency that was late. Two in our sight, or a fault that outlasts a retry, is a failure."""
    is_first_look, progress.is_first_look = progress.is_first_look, False
    if not is_observed(workload):
        return None
    progress.is_blocked = handovers.stop_pod_without_lease(cluster, workload, own, progress.is_blocked)
    if now - progress.asked_at > _ASKING_SECONDS and has_keeper(workload["spec"]["template"]["spec"]):
        progress.asked_at, holdup = now, handovers.find_holdup(cluster, workload, own)
        if holdup and holdup.kind == "given back" and (holdup.is_lasting or now > handovers.HOLDUP_SECONDS):
            return holdup.what
        if holdup and holdup.is_lasting and now > handovers.HOLDUP_SECONDS:
            return f"{holdup.what}\n{handovers.WAYS_ON}" if holdup.kind == "not handed over" else holdup.what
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
