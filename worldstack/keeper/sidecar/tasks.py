"""What the machine has the store do. A task may be cut off anywhere, and is then asked for again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import assert_never

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.moves import find_move, other_places
from worldstack.keeper.checkpoints.repair import repair_journal
from worldstack.keeper.checkpoints.repository import BucketMissingError, CheckpointRepository
from worldstack.keeper.formats.journal import Checkpoint, DamagedJournalError, Journal, KeeperError, loss_mark
from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.sidecar.leases import StoredLease
from worldstack.keeper.sidecar.machine.actions import Acquire, Check, Look, Prepare, Record, Renew, Seek, Settle, Task
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import (
    Checked,
    Fault,
    Looked,
    Prepared,
    Reach,
    Recorded,
    Renewed,
    Replaced,
    Result,
    Settled,
    Sighted,
    TaskFailed,
)
from worldstack.keeper.sidecar.machine.states import Ending, Run
from worldstack.keeper.sidecar.network import Network
from worldstack.keeper.store.base import ChangedError, FullError, StoreError

_ADOPTION_SECONDS = 15
"""By then an engine that saves under our name has done so, and a newer world under the other name is its own."""


class _ReplacedError(Exception):
    def __init__(self, lease: Lease) -> None:
        self.lease = lease


class Tasks:
    def __init__(
        self,
        config: Config,
        repository: CheckpointRepository,
        network: Network,
        image: Callable[[], str],
        recover: Callable[[CheckpointRepository], object] | None = None,
    ) -> None:
        """`recover` asks for the world of the last backup, if there is one."""
        self._config, self._repository, self._network = config, repository, network
        self._image, self._recover = image, recover
        self._store, self._host = repository.store, repository.host
        self._leases = StoredLease(repository.store, repository.instance)

    def perform(self, task: Task) -> Result:
        try:
            return self._perform(task)
        except _ReplacedError as error:
            return Settled(error.lease) if isinstance(task, Settle) else Replaced(error.lease)
        except BucketMissingError as error:
            return TaskFailed(Fault.BUCKET_MISSING, str(error))
        except KeeperError as error:
            is_passing = isinstance(error, StoreError) and not isinstance(error, FullError)
            return TaskFailed(Fault.STORE_AWAY if is_passing else Fault.LASTING, str(error))

    def _perform(self, task: Task) -> Result:
        match task:
            case Look():
                return self._look(task)
            case Seek():
                return self._seek(task)
            case Acquire():
                return self._acquire(task)
            case Prepare():
                return self._prepare(task)
            case Renew():
                return self._renew(task)
            case Check():
                return self._check(task)
            case Record():
                return self._record(task)
            case Settle():
                return self._settle(task)
            case _:
                assert_never(task)

    def _seek(self, task: Seek) -> Sighted:
        network, lease = self._network, self._leases.read(task.known)
        if lease and lease.holder == self._config.pod:
            return Sighted(lease)
        last = lease or task.known
        is_foreign = bool(lease and lease.deployment not in ("", network.deployment()))
        is_held = last.holder not in ("", self._config.pod)
        if is_held and network.is_there(Peer(last.holder, last.prefix), asks=task.asks and not is_foreign):
            return Sighted(last, is_foreign, does_holder_answer=True)
        is_engine_alive = network.is_engine_on_nats(last.prefix) or bool(
            is_held and not is_foreign and last.running == last.holder and network.plays_at(last.holder, last.address)
        )
        # A pod that has freed the lease has stopped its engine, so its successor need not wait for this answer.
        service = Reach.REFUSED if lease and not lease.holder else network.reach_own_service()
        with suppress(DamagedJournalError):  # Only its layout is wanted here. A boot repairs it.
            self._repository.load()
        saved = self._store.stat(self._repository.snapshot_key())
        return Sighted(lease, is_foreign, False, is_engine_alive, service, saved)

    def _acquire(self, task: Acquire) -> Sighted:
        found = self._leases.read(task.known)
        if found != task.replacing:
            return self._seek(Seek(task.known, asks=False))
        lease = found or Lease(task.known.epoch, running=task.known.running)
        if lease.holder and not lease.prefix:  # A pod of 0.2.0 does not say whether its engine runs.
            lease = replace(lease, running=lease.holder)
        lease = replace(self._passed_to(lease, self._me), fallback="", fallback_prefix="")
        try:
            return Sighted(self._leases.write(lease))
        except ChangedError:
            return self._seek(Seek(task.known, asks=False))

    def _prepare(self, task: Prepare) -> Prepared:
        config, repository = self._config, self._repository
        lease = self._leases.read(task.lease)
        if not lease or lease.holder != config.pod:  # With no engine, this pod has no better claim than any other.
            raise _ReplacedError(lease or replace(task.lease, holder=""))
        repair_journal(repository)  # With no engine running, a damaged journal would keep the world down.
        is_first = not repository.journal.has_booted
        loss_before = repository.journal.last_loss
        self._mark_unsettled_end(lease)
        waiting = repository.journal.request
        lease = self._leases.write(
            replace(
                lease,
                deployment=self._network.deployment(),
                prefix=config.prefix,
                address=config.address,
                world=lease.world or self._new_world(),
                running=config.pod,
                is_on_probation=lease.release != config.release,
                request=waiting.outcome.request if waiting else lease.request,
                tick=0,
                revision="",
                lost_seconds=max(lease.lost_seconds, self._lost_since(loss_before)),
            )
        )
        self._host.drop_spare()
        if self._recover and is_first and repository.is_unknown():
            self._recover(repository)
        given = self._prepare_world(task.has_made_bucket, may_use_spare=not lease.fallback)
        repository.remove_failed_saves()
        layout, lost_seconds = repository.journal.layout, max(lease.lost_seconds, self._lost_since(loss_before))
        return Prepared(lease, given, other_places(repository, layout), layout, is_first, lost_seconds)

    def _lost_since(self, earlier: Checkpoint | None) -> int:
        loss = self._repository.journal.last_loss
        return loss.lost_seconds if loss and loss != earlier else 0

    def _mark_unsettled_end(self, lease: Lease) -> None:
        """For a pod that went without a word, and for a store that has lost the save that the lease names."""
        repository, now = self._repository, self._now()
        is_unsettled = lease.running not in ("", self._config.pod)
        if not is_unsettled and not lease.revision:
            return
        found, good = self._store.stat(repository.snapshot_key()), repository.journal.last_good
        if is_unsettled and lease.is_on_probation and repository.journal.is_unproven and good:
            repository.change(lambda it: decisions.with_loss(replace(it, is_replacing=True), now, now - good.time))
        elif is_unsettled or (found.revision != lease.revision and found.revision and found.tick < lease.tick):
            saved_at = found.time if found.state == "good" else good.time if good else now
            repository.change(lambda it: decisions.with_loss(it, now, now - saved_at))

    def _prepare_world(self, has_made_bucket: bool, may_use_spare: bool) -> Snapshot:
        repository = self._repository
        try:
            return repository.prepare_boot(self._image(), may_use_spare)
        except BucketMissingError:
            # An engine that has made a bucket of the other name has shown where it saves.
            made = [
                layout
                for layout, place in other_places(repository, repository.journal.layout).items()
                if place.has_bucket
            ]
            if not (has_made_bucket and made):
                raise
        repository.change(lambda journal: decisions.moved(journal, made[0]))
        return repository.prepare_boot(self._image(), may_use_spare)

    def _look(self, task: Look) -> Looked:
        began, run, repository = self._host.now(), task.run, self._repository
        lease = self._own_lease(task.lease, may_reclaim=task.may_reclaim)
        try:
            saved = self._store.stat(repository.snapshot_key(run.layout), run.saved)
            if run.verdict or saved.revision != run.given.revision:
                return Looked(began, lease, saved)
            may_adopt = run.is_first_under_keeper and began - run.began > _ADOPTION_SECONDS
            places = other_places(repository, run.layout)
            if places == run.places:
                return Looked(began, lease, saved)
            move = find_move(repository.load(), run.given, run.places, places, may_adopt)
            if move and not move.brings_world:
                repository.change(lambda journal: decisions.moved(journal, move.layout, has_world=False))
            return Looked(began, lease, saved, move, places)
        except KeeperError:
            return Looked(began, lease, None)  # The lease has been read, which is what the fence needs.

    def _renew(self, task: Renew) -> Renewed:
        if not (task.even_if_gone or self._leases.read(task.lease)):
            return Renewed(None)
        lease = self._own_lease(task.lease)
        try:
            return Renewed(self._leases.write(replace(lease, epoch=lease.epoch + 1)))
        except FullError:  # Then no other pod can write it either.
            return Renewed(lease)

    def _check(self, task: Check) -> Checked:
        network, repository = self._network, self._repository
        self._own_lease(task.lease)
        if not network.is_engine_on_nats(self._config.prefix):
            return Checked("its engine does not answer on NATS.")
        if not task.knows_a_gate and network.reach_gate() is Reach.OPEN:
            return Checked("its gate does not answer on NATS, so it could not hold the players' requests.")
        try:
            needs_copy = task.is_for_handover and not _may_discard(repository.load())
            repository.require_room(task.size, for_copy=needs_copy)
        except DamagedJournalError as error:
            return Checked(f"{error} `worldstack snapshot repair` mends it.")
        except FullError as error:
            return Checked(str(error))
        return Checked("")

    def _record(self, task: Record) -> Recorded:
        lease = self._own_lease(task.lease)
        if verdict := task.verdict:
            # A journal that is damaged takes no verdict, and its repair asks for none.
            with suppress(DamagedJournalError):
                self._repository.change(lambda journal: decisions.after_verdict(journal, verdict, self._now()))
            self._host.drop_spare()
        recorded = self._with_pace(self._promoted(lease), task.run)
        return Recorded(lease if recorded == lease else self._leases.write(recorded), bool(verdict))

    def _settle(self, task: Settle) -> Settled:
        ending, run = task.ending, task.run
        lease = self._own_lease(task.lease)
        if lease.epoch != task.lease.epoch and lease.running != self._config.pod:
            return Settled(lease)  # An earlier try got through, and the world has come back since.
        if run and not ending.is_rejected and (ending.has_passed or not run.is_on_trial):
            lease = self._with_pace(self._promoted(lease), run, is_tested=ending.has_passed)
        receiver, fallback = self._receiver(lease, task)
        repair_journal(self._repository)
        lost_seconds = self._record_end(run, ending) if run else 0
        if ending.failure and lease.request and receiver.pod == lease.fallback:
            self._repository.change(lambda journal: decisions.undone(journal, lease.request, self._now()))
        final = run.saved if run and not (ending.is_rejected or ending.move) else Snapshot("absent")
        if receiver != self._me:
            lease = self._passed_to(lease, receiver)
        lease = self._leases.write(
            replace(
                lease,
                fallback=fallback.pod,
                fallback_prefix=fallback.prefix,
                running="",
                is_on_probation=False,
                request=lease.request if receiver == self._me else "",
                tick=final.tick,
                revision=final.revision,
                lost_seconds=lost_seconds if ending.purpose else 0,
            )
        )
        if receiver.pod not in ("", self._config.pod):
            self._network.nudge(receiver)
        if task.is_leaving and run:
            with suppress(KeeperError):  # The lease has gone on, and the final save is still there.
                if self._store.has_fragile_snapshots():
                    self._repository.copy_recent_save()  # The same drain may be taking the server that has it.
        return Settled(lease, lost_seconds)

    def _receiver(self, lease: Lease, task: Settle) -> tuple[Peer, Peer]:
        """Who runs the world next, and to whom that pod would give it back."""
        nobody, fallback = Peer(""), Peer(lease.fallback, lease.fallback_prefix)
        if task.successor and self._network.is_there(task.successor):
            if task.run and task.run.opened_at and not task.is_leaving:
                return task.successor, self._me
            return task.successor, nobody if fallback.pod == task.successor.pod else fallback
        if (task.is_leaving or task.ending.failure) and fallback.pod and self._network.is_there(fallback):
            return fallback, nobody
        if task.is_leaving:
            return nobody, nobody
        return self._me, nobody if task.ending.failure else fallback

    def _record_end(self, run: Run, ending: Ending) -> int:
        """Returns how many seconds of play it marked as lost."""
        repository, now = self._repository, int(ending.at)
        is_undone = bool(ending.is_rejected or ending.move)
        has_spare = self._put_spare_back(is_undone)
        lost_seconds = 0
        if ending.has_lost_play:
            kept_until = run.opened_at if is_undone else max(run.opened_at, self._saved_at(run))
            lost_seconds = loss_mark(now, ending.at - kept_until).lost_seconds

        def decide(journal: Journal) -> Journal:
            if lost_seconds:
                journal = decisions.with_loss(journal, now, lost_seconds)
            if is_undone and has_spare:  # The last good copy is older than the world, and must not come back.
                return journal
            if run.verdict and not run.is_recorded and (run.verdict == "unrestored" or not is_undone):
                journal = decisions.after_verdict(journal, run.verdict, now)
            if ending.move:
                journal = decisions.moved(journal, ending.move.layout)
            if ending.is_rejected and not run.is_adopted:
                journal = replace(journal, is_replacing=True)
            return journal

        repository.change(decide)
        return lost_seconds

    def _put_spare_back(self, is_wanted: bool) -> bool:
        """Returns whether this run had one."""
        if not (spare := self._host.open_spare()):
            return False
        with spare:
            if is_wanted or self._store.stat(self._repository.snapshot_key()).state != "good":
                self._repository.put_spare_back(spare)
        return True

    def _saved_at(self, run: Run) -> float:
        """A final save, or a crash's, may lack commands that were queued long before. So only periodic ones count."""
        found = self._store.stat(self._repository.snapshot_key(), run.saved)
        return min(found.stamp, run.pace.stamp) if found.state == "good" else 0

    def _own_lease(self, known: Lease, may_reclaim: bool = False) -> Lease:
        """Only another pod's name in the lease says that it is no longer ours. One that has gone is written again."""
        found, here = self._leases.read(known), self._network.deployment()
        if known.holder != self._config.pod:
            raise _ReplacedError(found or known)
        if not found:
            return self._leases.write(replace(known, deployment=here))
        if found.holder == self._config.pod:
            if found.deployment != here:  # The cluster's authority has been rotated.
                return self._leases.write(replace(found, deployment=here))
            return found
        if may_reclaim and known.world and found.world > known.world:
            # The store was lost, and that pod began again from a backup or from nothing. Ours is the real world.
            with suppress(DamagedJournalError):
                self._repository.change(lambda journal: journal.adding(Checkpoint("rewound", self._now())))
            return self._leases.write(replace(known, epoch=max(known.epoch, found.epoch) + 1, deployment=here))
        raise _ReplacedError(found)

    def _passed_to(self, lease: Lease, peer: Peer) -> Lease:
        return replace(
            lease,
            epoch=lease.epoch + 1,
            holder=peer.pod,
            prefix=peer.prefix or self._config.prefix,
            deployment=self._network.deployment(),
            world=lease.world or self._new_world(),
        )

    def _promoted(self, lease: Lease) -> Lease:
        return replace(
            lease,
            release=self._config.release,
            is_on_probation=False,
            fallback="",
            fallback_prefix="",
            request="",
            lost_seconds=0,
        )

    def _with_pace(self, lease: Lease, run: Run, is_tested: bool = False) -> Lease:
        """A release that had to be tested has another pace than the one before it."""
        pace = run.pace
        if is_tested:
            return replace(lease, tick_seconds=0.0, save_ticks=0)
        if not pace.is_measured:
            return lease
        return replace(
            lease,
            tick_seconds=pace.shortest_tick,
            save_ticks=pace.save_ticks,
            configured_save_ticks=self._config.configured_save_ticks,
        )

    def _new_world(self) -> str:
        return f"{self._now():010}-{self._config.pod[:8]}"

    def _now(self) -> int:
        return int(self._host.now())

    @property
    def _me(self) -> Peer:
        return Peer(self._config.pod, self._config.prefix)


def _may_discard(journal: Journal) -> bool:
    return bool(journal.request and journal.request.may_discard)
