"""Waiting for workloads, and saying within seconds why one will never be ready. Nothing here writes."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster, in_parallel
from worldstack.cluster.api.keeper_status import read_status
from worldstack.cluster.api.waiting import GracePeriod, polling
from worldstack.cluster.rollout.faults import FAULT_SECONDS, SchedulingNews, describe_fault, unready_reason
from worldstack.cluster.rollout.handovers import HOLDUP_SECONDS, Cause, Holdup, find_holdup
from worldstack.errors import WorldstackError, warn
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.k8s.objects.workloads import has_keeper
from worldstack.keeper.checkpoints.health import describe_loss
from worldstack.keeper.formats.status import KeeperStatus
from worldstack.progress import Report, ignore

WORKLOAD_KINDS = ("Deployment", "StatefulSet")
DEFAULT_TIMEOUT = 600

_SECONDS_BETWEEN_QUESTIONS = 2
"""Asking a keeper costs a command in its pod, so it is done less often than reading the pods."""
_EXITS_OF_A_CRASH_LOOP = 2
"""One exit may only mean that a dependency was late."""
_WAYS_OUT = (
    "The rollout ends by itself once that is mended. To go ahead now, and lose what is not saved, "
    "use `worldstack restart STACK INSTANCE --force`, or give --force to a restore."
)


class Look(NamedTuple):
    started: list[str]
    """The keys of the workloads that have just become ready."""
    waiting: list[str]
    """The names of those that are not ready yet."""


def await_workloads(
    cluster: Cluster, workloads: Iterable[Manifest], is_forced: bool = False, report: Report = ignore
) -> None:
    """Return once `follow_workloads` has ended."""
    for _ in follow_workloads(cluster, workloads, is_forced=is_forced, report=report):
        pass


def follow_workloads(
    cluster: Cluster,
    workloads: Iterable[Manifest],
    timeout: float = DEFAULT_TIMEOUT,
    is_forced: bool = False,
    report: Report = ignore,
) -> Iterator[Look]:
    """Follow workloads of one namespace until each runs its newest template, or has no pods if it is stopped.

    Yields after each look. Raises WorldstackError if one has failed, or has lost play and was not forced.
    """
    pending = [_Rollout(cluster, workload, is_forced, report) for workload in workloads]
    for number, waited in enumerate(polling()):
        is_first_look = number == 0
        _refresh(cluster, pending)
        ready = [each for each in pending if is_ready(each.workload, each.pods)]
        answers = in_parallel(_Rollout.ask_keepers, ready)
        done = [each for each, answer in zip(ready, answers, strict=True) if each.runs_its_world(answer)]
        pending = [each for each in pending if each not in done]

        for rollout in pending:
            rollout.scheduling.tell(rollout.pods)
            failure = rollout.failure(waited, is_first_look)
            if failure:
                raise WorldstackError(f"{rollout.key} {failure}")
            if waited - rollout.soaked_until > timeout:
                raise WorldstackError(f"{rollout.key} is not ready after {timeout:.0f} s: {rollout.delay_reason()}")

        started = [each.key for each in done if each.workload["spec"]["replicas"] and not is_first_look]
        yield Look(started, [each.workload["metadata"]["name"] for each in pending])
        if not pending:
            return


def is_ready(workload: Manifest, own: list[Manifest]) -> bool:
    """Whether Kubernetes has finished rolling a workload out. `own` are its pods."""
    if not is_observed(workload):
        return False
    wanted: int = workload["spec"]["replicas"]
    for count in ("replicas", "updatedReplicas", "availableReplicas"):
        if workload["status"].get(count, 0) != wanted:
            return False
    if wanted == 0:
        return not own
    ready = [pod for pod in pods.current(own) if pods.is_ready(pod)]
    return len(ready) >= wanted


def is_observed(workload: Manifest) -> bool:
    """Whether its status describes its present spec."""
    return bool(workload["status"].get("observedGeneration", 0) >= workload["metadata"]["generation"])


class _Rollout:
    """One workload, and what it has done since the wait began."""

    def __init__(self, cluster: Cluster, workload: Manifest, is_forced: bool, report: Report) -> None:
        self.key = key_of(workload)
        self.scheduling = SchedulingNews(self.key, report)
        self.workload = workload
        self.pods: list[Manifest] = []
        self.soaked_until = 0.0
        """How far into the wait it was last seen to soak."""
        self._cluster = cluster
        self._report = report
        self._told: set[Cause] = set()
        self._is_forced = is_forced
        self._earlier_exits: dict[tuple[str, str], int] = {}
        self._asked_at = 0.0
        self._start_fault = GracePeriod(FAULT_SECONDS)
        self._exit_fault = GracePeriod(FAULT_SECONDS)
        self._silence = GracePeriod(HOLDUP_SECONDS)

    def ask_keepers(self) -> list[KeeperStatus] | WorldstackError:
        try:
            return [read_status(self._cluster, pod) for pod in pods.current(self.pods) if has_keeper(pod["spec"])]
        except WorldstackError as error:
            return error

    def runs_its_world(self, answer: list[KeeperStatus] | WorldstackError) -> bool:
        """An engine opens its port whether or not it runs its world. Only its keeper knows, so it has to answer."""
        if isinstance(answer, WorldstackError):
            if self._silence.is_over():
                raise WorldstackError(
                    f"{self.key} may not be running its world, since its keeper gives no status. {answer}"
                )
            return False
        self._silence.reset()
        for status in answer:
            if not status.is_proven:
                return False
            if status.failure:
                raise WorldstackError(f"{self.key} {status.failure}")
            self._require_no_loss(status)
        return True

    def failure(self, waited: float, is_first_look: bool) -> str | None:
        """Say why it will never be ready, if that is clear by now."""
        if not is_observed(self.workload):
            return None
        return self._failed_handover(waited) or self._failed_pod(is_first_look)

    def delay_reason(self) -> str:
        holdup = find_holdup(self._cluster, self.workload, self.pods)
        return f"it {holdup.description}" if holdup else unready_reason(self.pods)

    def _require_no_loss(self, status: KeeperStatus) -> None:
        is_from_this_run = status.seconds_since_loss < time.monotonic() - self._cluster.opened_at
        if not (status.lost_seconds and is_from_this_run):
            return
        loss = f"{self.key} runs its new release, but on the way it {describe_loss(status.lost_seconds)}."
        if not self._is_forced:
            raise WorldstackError(loss)
        warn(loss)

    def _failed_handover(self, waited: float) -> str | None:
        if not has_keeper(self.workload["spec"]["template"]["spec"]):
            return None
        if waited - self._asked_at <= _SECONDS_BETWEEN_QUESTIONS:
            return None
        self._asked_at = waited
        holdup = find_holdup(self._cluster, self.workload, self.pods)
        if not holdup:
            return None
        if holdup.cause is Cause.SOAKING:
            self.soaked_until = waited
        if holdup.cause in (Cause.SOAKING, Cause.FAILED_SOAK) and not holdup.is_lasting:
            self._tell_once(holdup)
            return None
        has_been_retried = waited - self.soaked_until > HOLDUP_SECONDS
        if holdup.cause in (Cause.NO_KEEPER, Cause.GIVEN_BACK, Cause.FAILED_SOAK):
            is_final = holdup.is_lasting or has_been_retried
        else:
            is_final = holdup.is_lasting and has_been_retried
        if not is_final:
            return None
        if holdup.cause is Cause.NOT_HANDED_OVER:
            return f"{holdup.description}\n{_WAYS_OUT}"
        return holdup.description

    def _tell_once(self, holdup: Holdup) -> None:
        if holdup.cause not in self._told:
            self._told.add(holdup.cause)
            self._report(f"{self.key} {holdup.description}")

    def _failed_pod(self, is_first_look: bool) -> str | None:
        """A pod has failed if it is in a crash loop, or has a fault that outlasts one of Kubernetes' retries."""
        new_pods = pods.current(self.pods) if self.workload["status"].get("updatedReplicas") else []
        if is_first_look:
            self._note_earlier_exits(new_pods)
        failing = pods.failing_containers(new_pods)
        if failing:
            most_exits = max(self._new_exits(pod, container) for pod, container in failing)
            has_exited = any(pods.last_exit(container) for _, container in failing)
            fault = self._exit_fault if has_exited else self._start_fault
            if fault.is_over() or most_exits >= _EXITS_OF_A_CRASH_LOOP:
                return describe_fault(self._cluster, *failing[0])
            return None
        rejection = pods.condition(self.workload, "ReplicaFailure")
        if rejection.get("status") == "True" and self._start_fault.is_over():
            return f"cannot make its pod: {rejection['message']}"
        return None

    def _note_earlier_exits(self, own: list[Manifest]) -> None:
        for pod in own:
            for container in pods.containers(pod):
                self._earlier_exits[pod["metadata"]["uid"], container["name"]] = pods.exit_count(container)

    def _new_exits(self, pod: Manifest, container: Manifest) -> int:
        return pods.exit_count(container) - self._earlier_exits.get((pod["metadata"]["uid"], container["name"]), 0)


def _refresh(cluster: Cluster, rollouts: list[_Rollout]) -> None:
    """Read all of their workloads and pods, in one request for each kind."""
    live = cluster.get_all(each.workload for each in rollouts)
    index = pods.PodIndex(pods.find(cluster, rollouts[0].workload["metadata"]["namespace"]))
    for rollout in rollouts:
        if rollout.key not in live:
            raise WorldstackError(
                f"{rollout.key} is in the stack's state, but not in the cluster. Run `pulumi up --refresh`."
            )
        rollout.workload = live[rollout.key]
        rollout.pods = index.of(rollout.workload)
