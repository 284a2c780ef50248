"""The task after each end of the engine: first the journal, then the lease."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.health import describe_loss
from worldstack.keeper.checkpoints.moves import Move
from worldstack.keeper.checkpoints.repair import repair_journal
from worldstack.keeper.formats.journal import Journal, KeeperError, loss_mark
from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.sidecar.machine.actions import Settle
from worldstack.keeper.sidecar.machine.observations import Settled
from worldstack.keeper.sidecar.machine.states import Ending, Outcome, Purpose, Run
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.sidecar.tasks.leases import promoted

_NOBODY = Peer("")


class _NextHolder(NamedTuple):
    receiver: Peer
    """The pod that runs the world next."""
    fallback: Peer = _NOBODY
    """The pod to which it would give the world back."""


def settle(context: Context, task: Settle) -> Settled:
    repository = context.repository
    ending = task.ending
    run = task.run
    lease = context.own_lease(task.lease)
    if lease.epoch != task.lease.epoch and lease.running != context.me.pod:
        return Settled(lease)  # An earlier try got through, and the world has come back since.
    if run and _has_proved_itself(run, ending):
        lease = promoted(lease, context.config, run.pace)
    if ending.outcome is Outcome.PASSED:  # It had to be tested because its pace is not the last release's.
        lease = replace(lease, tick_seconds=0.0, save_ticks=0)
    if task.rate.slowness and not ending.is_undone:
        lease = replace(lease, wanted_tick_seconds=task.rate.wanted_seconds, slowness=task.rate.slowness)
    receiver, fallback = _next_holder(context, lease, task)

    repair_journal(repository)
    lost_seconds = 0
    if run:
        lost_seconds = max(mark_earlier_loss(context, run, task.earlier_loss), record_end(context, run, ending))
    if ending.failure and lease.request and receiver.pod == lease.fallback:
        repository.change(lambda journal: decisions.undone(journal, lease.request, context.now()))

    # A pod that never ran the world leaves the sign that an earlier one did not settle, for the next boot to mark.
    is_earlier_run_unsettled = lease.running and lease.running == task.lease.running
    if run or not is_earlier_run_unsettled:
        lease = _at_rest(lease, run, ending, lost_seconds)
    if receiver != context.me:
        lease = replace(context.passed_to(lease, receiver), request="")
    lease = context.leases.write(replace(lease, fallback=fallback.pod, fallback_prefix=fallback.prefix))
    if receiver not in (_NOBODY, context.me):
        context.network.nudge(receiver)
    if run and (task.is_leaving or ending.purpose is Purpose.SLEEP):
        with suppress(KeeperError):  # The lease has gone on, and the final save is still there.
            if context.store.has_fragile_snapshots():
                repository.copy_recent_save()  # Its server may be in the same drain, or be lost during the sleep.
    return Settled(lease, lost_seconds)


def _has_proved_itself(run: Run, ending: Ending) -> bool:
    if run.is_on_probation:
        return ending.outcome is Outcome.PASSED
    return ending.outcome is not Outcome.REJECTED


def _next_holder(context: Context, lease: Lease, task: Settle) -> _NextHolder:
    """The lease only goes to a pod that answers."""
    fallback = Peer(lease.fallback, lease.fallback_prefix)
    if task.is_leaving and task.old_pod and not fallback.pod:
        fallback = task.old_pod
    has_failed = bool(task.ending.failure)

    def answers(peer: Peer) -> bool:
        return bool(peer.pod) and context.network.is_there(peer)

    if has_failed and answers(fallback):
        return _NextHolder(fallback)
    if task.successor and answers(task.successor):
        is_unfit = has_failed and task.ending.is_undone
        could_take_it_back = task.run and task.run.opened_at and not (is_unfit or task.is_leaving)
        if could_take_it_back:
            return _NextHolder(task.successor, context.me)
        if fallback.pod == task.successor.pod:
            return _NextHolder(task.successor)
        return _NextHolder(task.successor, fallback)
    if task.is_leaving:
        return _NextHolder(fallback if answers(fallback) else _NOBODY)
    # This pod runs it again. After a failure, the fallback has just been found to be gone.
    return _NextHolder(context.me, _NOBODY if has_failed else fallback)


def _at_rest(lease: Lease, run: Run | None, ending: Ending, lost_seconds: int) -> Lease:
    """The lease of a world that no engine runs. It names the last save, if that is the world."""
    lease = replace(lease, running="", is_on_probation=False, lost_seconds=lost_seconds if ending.purpose else 0)
    if run and not ending.is_undone:
        return replace(lease, tick=run.saved.tick, revision=run.saved.revision)
    return lease


def record_end(context: Context, run: Run, ending: Ending) -> int:
    """Returns how many seconds of play it marked as lost."""
    now = int(ending.at)
    has_spare = _put_spare_back(context, ending.is_undone)
    lost_seconds = 0
    if ending.has_lost_play:
        kept_until = run.played_since if ending.is_undone else max(run.played_since, _saved_at(context, run))
        played_until = ending.held_since or ending.at
        lost_seconds = loss_mark(now, played_until - kept_until).lost_seconds

    def decide(journal: Journal) -> Journal:
        if lost_seconds:
            journal = decisions.with_loss(journal, now, lost_seconds)
        if ending.is_undone and has_spare:  # The last good copy is older than the world, and must not come back.
            return journal
        if run.verdict and not run.is_recorded and (run.verdict == "unrestored" or not ending.is_undone):
            journal = decisions.after_verdict(journal, run.verdict, now)
        if isinstance(ending.outcome, Move):
            journal = decisions.moved(journal, ending.outcome.layout)
        if ending.outcome is Outcome.REJECTED and _can_go_back(journal, run):
            journal = replace(journal, is_replacing=True)
        return journal

    context.repository.change(decide)
    if lost_seconds:
        cause = ending.failure or "was stopped before a save showed that it had caught up."
        context.repository.say(f"{context.config.instance} {describe_loss(lost_seconds)}. Its engine {cause}")
    return lost_seconds


def mark_earlier_loss(context: Context, run: Run, seconds: float) -> int:
    """That of the stop before this run. Returns how many seconds it marked."""
    if not seconds:
        return 0
    repair_journal(context.repository)
    context.repository.change(lambda journal: decisions.with_loss(journal, int(run.began), seconds))
    return loss_mark(int(run.began), seconds).lost_seconds


def _can_go_back(journal: Journal, run: Run) -> bool:
    """Whether putting the last good copy back gives the world that this run started on."""
    if run.is_adopted:
        return False
    # A repaired journal may lack that copy, and an older one must not come back in its place.
    return journal.last_good is None or journal.last_good.tick >= run.given.tick


def _put_spare_back(context: Context, is_wanted: bool) -> bool:
    """The copy on this pod's disk, if the store had no room for one. Returns whether this run had it."""
    repository = context.repository
    spare = context.host.open_spare()
    if not spare:
        return False
    with spare:
        if is_wanted or context.store.stat(repository.snapshot_key()).state != "good":
            repository.put_spare_back(spare)
    return True


def _saved_at(context: Context, run: Run) -> float:
    """A final save, or a crash's, may lack commands that were queued long before. So only periodic ones count."""
    found = context.store.stat(context.repository.snapshot_key(), run.saved)
    return min(found.stamp, run.pace.stamp) if found.state == "good" else 0
