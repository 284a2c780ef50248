"""The tasks of a pod whose engine runs."""

from contextlib import suppress
from dataclasses import replace

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.moves import find_move, other_places
from worldstack.keeper.formats.journal import Checkpoint, DamagedJournalError, KeeperError
from worldstack.keeper.formats.lease import Lease
from worldstack.keeper.sidecar.machine.actions import Check, Look, Need, Record, Renew
from worldstack.keeper.sidecar.machine.observations import Checked, Looked, Recorded, Renewed
from worldstack.keeper.sidecar.machine.states import Run
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.sidecar.tasks.leases import ReplacedError, promoted, with_soaked_build
from worldstack.keeper.sidecar.tasks.settling import mark_earlier_loss
from worldstack.keeper.store.base import FullError

_ADOPTION_SECONDS = 15
"""By then an engine that saves under our name has done so, and a newer world under the other name is its own."""


def look(context: Context, task: Look) -> Looked:
    began = context.host.now()
    lease = _own_or_reclaimed(context, task.lease) if task.may_reclaim else context.own_lease(task.lease)
    try:
        return _look_at_saves(context, task.run, Looked(began, lease, None))
    except KeeperError:
        return Looked(began, lease, None)  # The lease has been read, which is what the fence needs.


def _own_or_reclaimed(context: Context, ours: Lease) -> Lease:
    """If the store was lost, another pod may have begun again from a backup or from nothing. Ours is the real world."""
    try:
        return context.own_lease(ours)
    except ReplacedError as error:
        theirs = error.lease
        is_ours_older = ours.world and ours.world < theirs.world
        if not is_ours_older:
            raise
    with suppress(DamagedJournalError):  # The lease matters more than the mark.
        context.repository.change(lambda journal: journal.adding(Checkpoint("rewound", context.now())))
    return context.leases.write(replace(ours, epoch=max(ours.epoch, theirs.epoch) + 1))


def _look_at_saves(context: Context, run: Run, looked: Looked) -> Looked:
    repository = context.repository
    saved = context.store.stat(repository.snapshot_key(run.layout), run.saved)
    looked = looked._replace(saved=saved)
    if run.verdict or saved.revision != run.given.revision:
        return looked
    places = other_places(repository, run.layout)
    if places == run.places:
        return looked
    may_adopt = run.is_first_under_keeper and looked.began - run.began > _ADOPTION_SECONDS
    move = find_move(repository.load(), run.given, run.places, places, may_adopt)
    if move and not move.brings_world:
        repository.change(lambda journal: decisions.moved(journal, move.layout, has_world=False))
    return looked._replace(move=move, places=places)


def renew(context: Context, task: Renew) -> Renewed:
    if not (task.even_if_gone or context.leases.read(task.lease)):
        return Renewed(None)
    lease = context.own_lease(task.lease)
    try:
        return Renewed(context.leases.write(replace(lease, epoch=lease.epoch + 1)))
    except FullError:  # Then no other pod can write it either.
        return Renewed(lease)


def check(context: Context, task: Check) -> Checked:
    obstacle = _find_obstacle(context, task)
    network = context.network
    suspects = sorted(network.gates_in_dns() - task.heard_gates)
    return Checked(obstacle, tuple(each for each in suspects if network.takes_requests(each)))


def _find_obstacle(context: Context, task: Check) -> str:
    repository = context.repository
    _own_or_reclaimed(context, task.lease)
    needs_nats = task.need is not Need.CONTACT or context.store.is_in_nats()
    if needs_nats and not context.network.is_engine_on_nats(context.config.prefix):
        return "its engine does not answer on NATS."
    if task.need is Need.CONTACT:
        return ""
    try:
        needs_copy = False
        if task.need is Need.HANDOVER:  # The next boot copies the world, unless it has leave to discard it.
            request = repository.load().request
            needs_copy = not (request and request.may_discard)
        repository.require_room(task.size, for_copy=needs_copy)
    except DamagedJournalError as error:
        return f"{error} `worldstack snapshot repair` mends it."
    except FullError as error:
        return str(error)
    return ""


def record(context: Context, task: Record) -> Recorded:
    lease = _own_or_reclaimed(context, task.lease)
    verdict = task.verdict
    if verdict:
        with suppress(DamagedJournalError):  # Its repair leaves nothing waiting for a verdict.
            context.repository.change(lambda journal: decisions.after_verdict(journal, verdict, context.now()))
        context.host.drop_spare()
    lost_seconds = mark_earlier_loss(context, task.run, task.lost_seconds)
    recorded = promoted(lease, context.config, task.run.pace)
    if task.has_soaked:
        recorded = with_soaked_build(recorded, context.config)
    if recorded != lease:
        context.leases.write(recorded)
    return Recorded(recorded, bool(verdict), lost_seconds)
