"""The task before each start of the engine."""

from dataclasses import replace

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.moves import other_places
from worldstack.keeper.checkpoints.repair import repair_journal
from worldstack.keeper.checkpoints.repository import BucketMissingError
from worldstack.keeper.formats.journal import Checkpoint, Journal
from worldstack.keeper.formats.lease import Lease
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.sidecar.machine.actions import Prepare
from worldstack.keeper.sidecar.machine.observations import Prepared
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.sidecar.tasks.leases import ReplacedError


def prepare(context: Context, task: Prepare) -> Prepared:
    repository = context.repository
    lease = context.leases.read(task.lease)
    if not lease or lease.holder != context.me.pod:  # With no engine, this pod has no better claim than any other.
        raise ReplacedError(lease or replace(task.lease, holder=""))
    rehearsed = context.rehearsed()
    repair_journal(repository)  # With no engine running, a damaged journal would keep the world down.
    is_first = not repository.journal.has_booted
    earlier_loss = repository.journal.last_loss

    # If only the stored lease has our name there, that was an earlier try of this task.
    is_own_earlier_try = lease.running == context.me.pod and task.lease.running != context.me.pod
    if lease.running and not is_own_earlier_try:
        _mark_unsettled_run(context, lease)
    elif lease.revision:
        _mark_missing_save(context, lease)
    lost_seconds = max(lease.lost_seconds, _lost_since(repository.journal, earlier_loss))
    lease = context.leases.write(_running_here(context, lease, lost_seconds))

    context.host.drop_spare()
    if context.recover and is_first and repository.is_unknown():
        context.recover(repository)
    given = _prepare_world(context, task.has_made_bucket, may_use_spare=not lease.fallback)
    repository.remove_failed_saves()
    layout = repository.journal.layout
    lost_seconds = max(lost_seconds, _lost_since(repository.journal, earlier_loss))
    return Prepared(lease, given, other_places(repository, layout), layout, is_first, lost_seconds, rehearsed)


def _running_here(context: Context, lease: Lease, lost_seconds: int) -> Lease:
    config = context.config
    waiting = context.repository.journal.request
    return replace(
        lease,
        deployment=context.network.deployment(),
        prefix=config.prefix,
        address=config.address,
        world=context.world_of(lease),
        running=config.pod,
        is_on_probation=lease.release != config.release,
        request=waiting.outcome.request if waiting else lease.request,
        tick=0,
        revision="",
        lost_seconds=lost_seconds,
    )


def _mark_unsettled_run(context: Context, lease: Lease) -> None:
    """Its pod went without a word. If it was on probation, its saves are not the world."""
    repository = context.repository
    now = context.now()
    repository.say(f"the last pod of {repository.instance} went without stopping its engine, so play may be lost")
    good = repository.journal.last_good
    if lease.is_on_probation and repository.journal.is_unproven and good:
        repository.change(lambda it: decisions.with_loss(replace(it, is_replacing=True), now, now - good.time))
    else:
        _mark_loss_since(context, lease, context.store.stat(repository.snapshot_key()))


def _mark_missing_save(context: Context, lease: Lease) -> None:
    """The store has an older save than the lease names. If it has none at all, putting a copy back marks that."""
    found = context.store.stat(context.repository.snapshot_key())
    latest = [each.kind for each in context.repository.journal.checkpoints[-2:]]
    has_paged = latest == ["rewound", "scheduled"]  # The CronJob saw it first, while the instance was stopped.
    if found.revision not in ("", lease.revision) and found.tick < lease.tick and not has_paged:
        _mark_loss_since(context, lease, found)


def _mark_loss_since(context: Context, lease: Lease, found: Snapshot) -> None:
    now = context.now()
    good = context.repository.journal.last_good
    if found.state == "good":
        saved_at = found.time
    elif good:
        saved_at = good.time
    else:
        saved_at = found.time or lease.world_began or now  # A new world has no save, or one at tick 0.
    context.repository.change(lambda journal: decisions.with_loss(journal, now, now - saved_at))


def _lost_since(journal: Journal, earlier: Checkpoint | None) -> int:
    loss = journal.last_loss
    return loss.lost_seconds if loss and loss != earlier else 0


def _prepare_world(context: Context, has_made_bucket: bool, may_use_spare: bool) -> Snapshot:
    repository = context.repository
    try:
        return repository.prepare_boot(context.image(), may_use_spare)
    except BucketMissingError:
        # An engine that has made a bucket of the other name has shown where it saves.
        places = other_places(repository, repository.journal.layout)
        made = [layout for layout, place in places.items() if place.has_bucket]
        if not (has_made_bucket and made):
            raise
    repository.change(lambda journal: decisions.moved(journal, made[0]))
    return repository.prepare_boot(context.image(), may_use_spare)
