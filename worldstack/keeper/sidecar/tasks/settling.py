"""The task after each end of the engine: first the journal, then the lease."""

from contextlib import suppress
from dataclasses import replace

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.health import describe_loss
from worldstack.keeper.checkpoints.repair import repair_journal
from worldstack.keeper.formats.journal import Journal, KeeperError, loss_mark
from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.sidecar.machine.actions import Settle
from worldstack.keeper.sidecar.machine.observations import Settled
from worldstack.keeper.sidecar.machine.states import Ending, Run
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.sidecar.tasks.leases import promoted

_NOBODY = Peer("")


def settle(context: Context, task: Settle) -> Settled:
    repository, ending, run = context.repository, task.ending, task.run
    lease = context.own_lease(task.lease)
    if lease.epoch != task.lease.epoch and lease.running != context.me.pod:
        return Settled(lease)  # An earlier try got through, and the world has come back since.
    if run and not ending.is_rejected and (ending.has_passed or not run.is_on_trial):
        lease = promoted(lease, context.config, run.pace)
    if ending.has_passed:  # It had to be tested because its pace is not the last release's.
        lease = replace(lease, tick_seconds=0.0, save_ticks=0)
    receiver, fallback = _choose_receiver(context, lease, task)

    repair_journal(repository)
    lost_seconds = record_end(context, run, ending) if run else 0
    if ending.failure and lease.request and receiver.pod == lease.fallback:
        repository.change(lambda journal: decisions.undone(journal, lease.request, context.now()))

    # A pod that never ran the world leaves the sign that an earlier one did not settle, for the next boot to mark.
    if run or not lease.running or lease.running != task.lease.running:
        lease = _at_rest(lease, run, ending, lost_seconds)
    if receiver != context.me:
        lease = replace(context.passed_to(lease, receiver), request="")
    lease = context.leases.write(replace(lease, fallback=fallback.pod, fallback_prefix=fallback.prefix))
    if receiver not in (_NOBODY, context.me):
        context.network.nudge(receiver)
    if task.is_leaving and run:
        with suppress(KeeperError):  # The lease has gone on, and the final save is still there.
            if context.store.has_fragile_snapshots():
                repository.copy_recent_save()  # The same drain may be taking the server that has it.
    return Settled(lease, lost_seconds)


def _choose_receiver(context: Context, lease: Lease, task: Settle) -> tuple[Peer, Peer]:
    """Who runs the world next, and to whom that pod would give it back."""
    fallback, successor = Peer(lease.fallback, lease.fallback_prefix), task.successor
    is_giving_up = task.is_leaving or task.ending.failure
    if task.ending.failure and fallback.pod and context.network.is_there(fallback):
        return fallback, _NOBODY
    if successor and context.network.is_there(successor):
        if task.run and task.run.opened_at and not is_giving_up:
            return successor, context.me
        if fallback.pod == successor.pod:
            return successor, _NOBODY
        return successor, fallback
    if not is_giving_up:
        return context.me, fallback
    if not task.is_leaving:
        return context.me, _NOBODY
    if fallback.pod and context.network.is_there(fallback):
        return fallback, _NOBODY
    return _NOBODY, _NOBODY


def _at_rest(lease: Lease, run: Run | None, ending: Ending, lost_seconds: int) -> Lease:
    lease = replace(lease, running="", is_on_probation=False, lost_seconds=lost_seconds if ending.purpose else 0)
    if run and not (ending.is_rejected or ending.move):
        return replace(lease, tick=run.saved.tick, revision=run.saved.revision)
    return lease


def record_end(context: Context, run: Run, ending: Ending) -> int:
    """Returns how many seconds of play it marked as lost."""
    now, is_undone = int(ending.at), bool(ending.is_rejected or ending.move)
    has_spare = _put_spare_back(context, is_undone)
    lost_seconds = 0
    if ending.has_lost_play:
        kept_until = run.played_since if is_undone else max(run.played_since, _saved_at(context, run))
        lost_seconds = loss_mark(now, (ending.held_since or ending.at) - kept_until).lost_seconds

    def decide(journal: Journal) -> Journal:
        if lost_seconds:
            journal = decisions.with_loss(journal, now, lost_seconds)
        if is_undone and has_spare:  # The last good copy is older than the world, and must not come back.
            return journal
        if run.verdict and not run.is_recorded and (run.verdict == "unrestored" or not is_undone):
            journal = decisions.after_verdict(journal, run.verdict, now)
        if ending.move:
            journal = decisions.moved(journal, ending.move.layout)
        # A repaired journal may lack the copy of what this run was given, and an older one must not come back.
        has_only_older = journal.last_good and journal.last_good.tick < run.given.tick
        if ending.is_rejected and not run.is_adopted and not has_only_older:
            journal = replace(journal, is_replacing=True)
        return journal

    context.repository.change(decide)
    if lost_seconds:
        cause = ending.failure or "was stopped before a save showed that it had caught up."
        context.repository.say(f"{context.config.instance} {describe_loss(lost_seconds)}. Its engine {cause}")
    return lost_seconds


def _put_spare_back(context: Context, is_wanted: bool) -> bool:
    """The copy on this pod's disk, if the store had no room for one. Returns whether this run had it."""
    repository, spare = context.repository, context.host.open_spare()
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
