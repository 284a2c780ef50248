"""One instance's world in a store: reads it, has `decisions` say what to do, and does that."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import IO, NamedTuple

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.catalog import TRIES, Catalog
from worldstack.keeper.checkpoints.health import Condition, assess
from worldstack.keeper.checkpoints.reading import Reader, require_whole
from worldstack.keeper.formats.journal import Checkpoint, Journal, KeeperError, Layout, Request
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.host import Host
from worldstack.keeper.store.base import ChangedError, DamagedError, FullError, Key, OverCapError, Store, describe_file


class BucketMissingError(KeeperError):
    """The world cannot be put back until the engine has run once, and made its bucket."""


class StoredCopy(NamedTuple):
    content: IO[bytes]
    """It is empty for a world that is new."""
    image: str
    """The one that saved it, if that is known."""


class CheckpointRepository:
    """For one thread."""

    def __init__(
        self, store: Store, instance: str, keep: int, say: Callable[[str], object] = str, host: Host | None = None
    ) -> None:
        self.store = store
        self.instance = instance
        self.say = say
        self.host = host or Host()
        self.catalog = Catalog(store, instance, keep, say, self.host)
        self._reader = Reader(store, self.host)
        self.wipes_healed = 0
        self.healed_at = 0

    @property
    def journal(self) -> Journal:
        """As it was last read or written."""
        return self.catalog.journal

    def load(self) -> Journal:
        return self.catalog.load()

    def change(self, decide: Callable[[Journal], Journal]) -> None:
        self.catalog.transaction(lambda: self.catalog.commit(decide(self.journal)))

    def snapshot_key(self, layout: Layout | None = None) -> Key:
        return self.store.snapshot_key(self.instance, layout or self.journal.layout)

    def prepare_boot(self, image: str, may_use_spare: bool = False) -> Snapshot:
        """Leave the right world where the engine will look, with a copy of it kept, and describe it.

        With `may_use_spare`, a copy that the store has no room for is kept on this pod's disk.
        """
        # Each checkpoint that turns out to be damaged takes one more step.
        for _ in range(TRIES + len(self.load().checkpoints)):
            given = self.catalog.transaction(lambda: self._step_towards_boot(image, may_use_spare))
            if given:
                return given
        raise KeeperError("its snapshot does not stay as it was written. Is another deployment running this world?")

    def put_spare_back(self, spare: IO[bytes]) -> None:
        with self._reading_snapshot() as (found, _):
            is_there = found.sha256 == describe_file(spare).sha256
        if not is_there:  # A full store could let the world be deleted, and then not take it back.
            self._overwrite_snapshot(spare, self.store.stat(self.snapshot_key()))

    def require_room(self, size: int, for_copy: bool) -> None:
        """Raises FullError unless the store has room for a save of that size, and perhaps for a copy as well.

        Only a write tells that of every store, so it makes one and removes it.
        """
        copy = self.catalog.new_copy_name()
        save = self.catalog.new_copy_name()
        with self.host.temporary_file() as filler:
            filler.seek(size)
            filler.write(b"\0")
            try:
                if for_copy:
                    self.catalog.transaction(lambda: self.catalog.store_copy(copy, filler, wanted=""))
                self.store.require_room_under_cap(size)
                self.store.put(self.store.file_key(save), filler, replacing="")
            except OverCapError:
                pass  # The cap is on checkpoints alone, so it says nothing of saves.
            finally:
                self.catalog.delete_copies({copy, save})

    def take_checkpoint(self, stale_after: float) -> list[str]:
        """Returns what needs a person."""

        def step() -> list[str]:
            with self._reading_snapshot() as (found, content):
                file = self.catalog.new_copy_name()
                journal, troubles = decisions.at_schedule(self.journal, found, file, self._now(), stale_after)
                self.catalog.commit(journal, content)
            return troubles

        return self.catalog.transaction(step)

    def copy_recent_save(self) -> int:
        """Returns how many bytes that took."""

        def step() -> int:
            if not decisions.needs_recent_copy(self.journal, self.store.stat(self.snapshot_key())):
                return 0
            with self._reading_snapshot() as (found, content):
                file = self.catalog.new_copy_name()
                self.catalog.commit(decisions.at_interval(self.journal, found, file, self._now()), content)
            return found.size

        return self.catalog.transaction(step)

    def is_unknown(self) -> bool:
        """Whether the store knows nothing of the world, so that it is either new or has been lost with the store."""
        if self.load().has_history:
            return False
        with self._reading_snapshot() as (found, _):
            return decisions.is_unknown(self.journal, found)

    @contextmanager
    def exporting(self) -> Iterator[StoredCopy]:
        """The world that the instance would start from."""
        good = self.load().last_good
        with self._reading_snapshot() as (found, content):
            if _is_exported(assess(self.journal, found).condition, found):
                require_whole(found, "its snapshot")
                yield StoredCopy(content, self.journal.image)
            elif good:
                with self.exporting_checkpoint(good) as copy:
                    yield copy
            else:
                yield StoredCopy(io.BytesIO(), self.journal.image)

    @contextmanager
    def exporting_checkpoint(self, checkpoint: Checkpoint) -> Iterator[StoredCopy]:
        with self._reader.copy(checkpoint) as content:
            yield StoredCopy(content, checkpoint.image)

    def numbered(self, number: int) -> Checkpoint:
        for checkpoint in self.journal.checkpoints:
            if checkpoint.number == number and checkpoint.size:
                return checkpoint
        raise KeeperError(f"checkpoint {number} has just been pruned.")

    def ask(self, request: Request, *, number: int = 0, content: IO[bytes] | None = None) -> None:
        """Leave a request for the next boot, in place of any other.

        The world goes back to the checkpoint with that `number`, or to `content`. With neither, it starts afresh.
        """

        def step() -> None:
            outcome = request.outcome
            if number:
                chosen = self.numbered(number)
                with self._reader.copy(chosen) as copy:
                    outcome = _described(replace(outcome, image=chosen.image), describe_file(copy), chosen.file)
            elif content:
                found = describe_file(content)
                require_whole(found, "the world to restore")
                outcome = _described(outcome, found, self.catalog.new_copy_name())
            self.catalog.commit(replace(self.journal, request=replace(request, outcome=outcome)), content)

        self.catalog.transaction(step)

    def remove_failed_saves(self, suspects: set[tuple[str, int]] | None = None) -> set[tuple[str, int]]:
        """A save that times out or is killed leaves its pieces for ever, until there is no room for the next.

        While an engine runs, pass what the last call returned, and only those that have not grown since are removed.
        """
        key = self.snapshot_key()
        unfinished = self.store.unfinished_saves(key)
        failed = unfinished if suspects is None else unfinished & suspects
        for save, _ in failed:
            self.store.remove_save(key, save)
        return unfinished

    def _now(self) -> int:
        return int(self.host.now())

    def _reading_snapshot(self) -> AbstractContextManager[tuple[Snapshot, IO[bytes]]]:
        return self._reader.snapshot(self.snapshot_key(), is_expected=bool(self.journal.last_good))

    def _step_towards_boot(self, image: str, may_use_spare: bool) -> Snapshot | None:
        """Returns the world to start on, or None if there is more to do."""
        was_replacing = self.journal.is_replacing
        with self._reading_snapshot() as (found, content):
            file = self.catalog.new_copy_name()
            journal, action = decisions.at_boot(self.journal, found, image, file, self._now())
            try:
                self.catalog.commit(journal, content)
            except FullError:
                if action == "start" and may_use_spare and file in journal.files:
                    self.say(f"the store has no room for a checkpoint of {self.instance}, so this pod keeps one")
                    self.host.keep_spare(content)
                    journal = replace(journal, is_unproven=False)  # Or an older copy could be taken for this one.
                elif action != "put back" and not self._may_discard_world(journal):
                    raise
                self.catalog.commit(decisions.without_new_copy(journal, file))
        if action == "put back":
            # While it is being replaced, a snapshot that is absent is no loss.
            is_lost = found.state in ("wiped", "cut") or (found.state == "absent" and not was_replacing)
            is_healing = is_lost and self.journal.last_good is not None
            self._put_back(found)
            if is_healing:
                self.wipes_healed += 1
                self.healed_at = self._now()
        return found if action == "start" else None

    def _may_discard_world(self, after: Journal) -> bool:
        """Whether `after` carries out a request that allows the present world to be lost."""
        request = self.journal.request
        return bool(request and request.may_discard and not after.request)

    def _put_back(self, found: Snapshot) -> None:
        """Make the snapshot the same as the last good copy, or remove it if there is none."""
        key = self.snapshot_key()
        good = self.journal.last_good
        if not good or found.state == "unreadable":
            self.store.delete(key)
            if self._reader.get(key, io.BytesIO(), is_expected=False):
                raise ChangedError("its snapshot is still there")
        if good and not decisions.is_same(found, good):
            if self.store.lacks_bucket(key):
                # Whatever the engine saves in the run that makes the bucket is not the world.
                self.catalog.commit(replace(self.journal, is_replacing=True))
                raise BucketMissingError(f"its engine does not make the bucket {key.bucket}.")
            self.say(f"putting checkpoint {good.number} of {self.instance} back, at tick {good.tick}")
            try:
                with self._reader.copy(good) as copy:
                    self._overwrite_snapshot(copy, found)
            except DamagedError as error:
                self.say(str(error))
                self.catalog.commit(decisions.without_copy(self.journal, good, found, self._now()))
                return
        self.catalog.commit(replace(self.journal, is_replacing=False))

    def _overwrite_snapshot(self, copy: IO[bytes], found: Snapshot) -> None:
        key = self.snapshot_key()
        try:
            self.store.put(key, copy, replacing=found.revision)
        except FullError:  # There is no room for both, and what is there is not the world.
            self.store.delete(key)
            self.store.put(key, copy, replacing="")
        with self._reading_snapshot() as (written, _):
            if written.sha256 != describe_file(copy).sha256:
                raise ChangedError("its snapshot is not what was just written")


def _is_exported(condition: Condition, found: Snapshot) -> bool:
    """Whether an export takes the snapshot itself, and not the last good copy. One that is damaged then fails it."""
    if condition is Condition.REJECTED:
        return False
    return found.state == "cut" or condition not in (Condition.NEW, Condition.LOST, Condition.UNPROVEN)


def _described(outcome: Checkpoint, found: Snapshot, file: str) -> Checkpoint:
    return replace(outcome, tick=found.tick, size=found.size, format=found.format, sha256=found.sha256, file=file)
