"""One instance's world in a store: reads it, has `decisions` say what to do, and does that in a safe order."""

import io
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO, TypeVar

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.health import Condition, assess
from worldstack.keeper.formats.journal import Checkpoint, DamagedJournalError, Journal, KeeperError, Layout, Request
from worldstack.keeper.formats.legacy import with_legacy
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.host import Host
from worldstack.keeper.store.base import (
    ORPHAN_AGE,
    ChangedError,
    DamagedError,
    FullError,
    Key,
    OverCapError,
    Store,
    StoreError,
    describe_file,
)

T = TypeVar("T")

_TRIES = 20
_DOUBT_SECONDS = 0.25
_NOT_EXPORTED = (Condition.NEW, Condition.LOST, Condition.UNPROVEN)


class BucketMissingError(KeeperError):
    """The world cannot be put back until the engine has run once, and made its bucket."""


class CheckpointRepository:
    """For one thread. Other keepers of the same instance may be at work, and the journal keeps them in step."""

    def __init__(
        self, store: Store, instance: str, keep: int, say: Callable[[str], object] = str, host: Host | None = None
    ) -> None:
        self.store, self.instance, self.host = store, instance, host or Host()
        self._keep, self.say = keep, say
        self._journal_key = store.file_key(f"{instance}/journal.json")
        self.mirror_key = store.file_key(f"{instance}/journal.mirror.json")
        self.journal, self._revision = Journal(), ""
        self.was_full = False
        self.wipes_healed, self.healed_at = 0, 0

    def load(self) -> Journal:
        text = io.BytesIO()
        try:
            revision = self._get_doubting(self._journal_key, text, is_expected=False)
        except DamagedError:
            raise DamagedJournalError from None
        self.journal = Journal.from_json(text.getvalue()) if revision else Journal()
        self._revision = revision
        if not self.journal.has_booted:
            self.journal = with_legacy(self.journal, self.store.legacy_names(self.instance))
        return self.journal

    def overwrite_journal(self, journal: Journal) -> None:
        self._revision, self.journal = self._revision_of(self._journal_key), journal
        self._write(journal)

    def is_copy(self, name: str) -> bool:
        """Whether a file of the store is a copy of this world, listed or not."""
        return bool(self._written_at(name)) or name.startswith(f"{self.instance},")

    def snapshot_key(self, layout: Layout | None = None) -> Key:
        return self.store.snapshot_key(self.instance, layout or self.journal.layout)

    def prepare_boot(self, image: str, may_use_spare: bool = False) -> Snapshot:
        """Leave the right world where the engine will look, with a copy of it kept, and describe it.

        With `may_use_spare`, a copy that the store has no room for is kept on this pod's disk.
        """

        def step() -> Snapshot | None:
            # While it is being replaced, a snapshot that is absent is no loss.
            lost = ("wiped", "cut") if self.journal.is_replacing else ("wiped", "cut", "absent")
            with self._reading_snapshot() as (found, content):
                file = self._new_file()
                journal, action = decisions.at_boot(self.journal, found, image, file, self._now())
                try:
                    self._commit(journal, content)
                except FullError:
                    if action == "start" and may_use_spare and file in journal.files:
                        self.say(f"the store has no room for a checkpoint of {self.instance}, so this pod keeps one")
                        self.host.keep_spare(content)
                        journal = replace(journal, is_unproven=False)  # Or an older copy could be taken for this one.
                    elif action != "put back" and not self._may_discard(journal):
                        raise
                    self._commit(decisions.without_new_copy(journal, file))
            if action == "put back":
                is_wiped = found.state in lost and bool(self.journal.last_good)
                self._put_back(found)
                if is_wiped:
                    self.wipes_healed, self.healed_at = self.wipes_healed + 1, self._now()
            return found if action == "start" else None

        for _ in range(_TRIES + len(self.load().checkpoints)):
            if given := self._retrying(step):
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
        copy, save = self._new_file(), self._new_file()
        with self.host.temporary_file() as filler:
            filler.seek(size)
            filler.write(b"\0")
            try:
                if for_copy:
                    self._retrying(lambda: self._store_copy(copy, filler, wanted=""))
                self.store.require_room_under_cap(size)
                self.store.put(self.store.file_key(save), filler, replacing="")
            except OverCapError:
                pass  # The cap is on checkpoints alone, so it says nothing of saves.
            finally:
                self._delete({copy, save})

    def take_checkpoint(self, stale_after: int) -> list[str]:
        """Returns what needs a person."""

        def step() -> list[str]:
            with self._reading_snapshot() as (found, content):
                journal, troubles = decisions.at_schedule(
                    self.journal, found, self._new_file(), self._now(), stale_after
                )
                self._commit(journal, content)
            return troubles

        return self._retrying(step)

    def copy_recent_save(self) -> int:
        """Returns how many bytes that took."""

        def step() -> int:
            seen = self.store.stat(self.snapshot_key())
            if decisions.at_interval(self.journal, seen, "", 0) == self.journal:
                return 0
            with self._reading_snapshot() as (found, content):
                self._commit(decisions.at_interval(self.journal, found, self._new_file(), self._now()), content)
            return found.size

        return self._retrying(step)

    def is_unknown(self) -> bool:
        if self.load().has_history:
            return False
        with self._reading_snapshot() as (found, _):
            return decisions.is_unknown(self.journal, found)

    def change(self, decide: Callable[[Journal], Journal]) -> None:
        self._retrying(lambda: self._commit(decide(self.journal)))

    @contextmanager
    def exporting(self) -> Iterator[IO[bytes]]:
        """The world that the instance would start from. The file is empty if that is a new one."""
        good = self.load().last_good
        with self._reading_snapshot() as (found, content):
            condition = assess(self.journal, found).condition
            if condition is Condition.REJECTED or (condition in _NOT_EXPORTED and found.state != "cut"):
                with self._reading_copy(good) if good else io.BytesIO() as copy:
                    yield copy
            else:
                yield _whole(content, found, "its snapshot")

    def ask(self, request: Request, *, number: int = 0, content: IO[bytes] | None = None) -> None:
        """Leave a request for the next boot, in place of any other: to a checkpoint, to `content`, or to nothing."""

        def step() -> None:
            outcome = request.outcome
            if number:
                chosen = next((each for each in self.journal.checkpoints if each.number == number and each.size), None)
                if not chosen:
                    raise KeeperError(f"checkpoint {number} has just been pruned.")
                with self._reading_copy(chosen) as copy:
                    outcome = _described(replace(outcome, image=chosen.image), describe_file(copy), chosen.file)
            elif content:
                _whole(content, found := describe_file(content), "the world to restore")
                outcome = _described(outcome, found, self._new_file())
            self._commit(replace(self.journal, request=replace(request, outcome=outcome)), content)

        self._retrying(step)

    def remove_orphans(self, names: list[str]) -> None:
        """Copies whose writer was killed before it could list them."""
        files = self.load().files
        for name in names if self._revision else []:  # A stray "not found" of the journal would make orphans of all.
            born = self._written_at(name)
            if name not in files and born and self._now() - born > ORPHAN_AGE:
                self.store.delete(self.store.file_key(name))

    def remove_failed_saves(self, suspects: set[tuple[str, int]] | None = None) -> set[tuple[str, int]]:
        """A save that times out or is killed leaves its pieces for ever, until there is no room for the next.

        While an engine runs, pass what the last call returned, and only those that have not grown since are removed.
        """
        unfinished = self.store.unfinished_saves(key := self.snapshot_key())
        for save, _ in unfinished if suspects is None else unfinished & suspects:
            self.store.remove_save(key, save)
        return unfinished

    def _new_file(self) -> str:
        return f"{self.instance}/{self._now()}-{secrets.token_hex(6)}"

    def _written_at(self, name: str) -> int:
        """By the name that `_new_file` gave it, or else 0."""
        folder, _, rest = name.partition("/")
        born = rest.partition("-")[0]
        return int(born) if folder == self.instance and born.isdecimal() else 0

    def _now(self) -> int:
        return int(self.host.now())

    def _may_discard(self, after: Journal) -> bool:
        request = self.journal.request
        return bool(request and request.may_discard and not after.request)

    def _revision_of(self, key: Key) -> str:
        try:
            return self.store.get(key, io.BytesIO())
        except DamagedError as error:
            return error.revision

    def _retrying(self, step: Callable[[], T]) -> T:
        for _ in range(_TRIES - 1):
            with suppress(ChangedError):
                self.load()
                return step()
        self.load()
        return step()

    @contextmanager
    def _reading_snapshot(self) -> Iterator[tuple[Snapshot, IO[bytes]]]:
        with self.host.temporary_file() as content:
            try:
                revision = self._get_doubting(self.snapshot_key(), content, bool(self.journal.last_good))
                found = describe_file(content, revision) if revision else Snapshot("absent")
            except DamagedError:
                found = Snapshot("unreadable")
            yield found, content

    def _get_doubting(self, key: Key, into: IO[bytes], is_expected: bool) -> str:
        """A store that is changing its leader can say "not found" of what is there, so once is not believed."""
        for pause in [_DOUBT_SECONDS] * 2 if is_expected else [0]:
            if revision := self.store.get(key, into):
                return revision
            self.host.sleep(pause)
        return self.store.get(key, into)

    @contextmanager
    def _reading_copy(self, checkpoint: Checkpoint) -> Iterator[IO[bytes]]:
        with self.host.temporary_file() as copy:
            is_there = self._get_doubting(self.store.file_key(checkpoint.file), copy, is_expected=True)
            found, what = describe_file(copy), f"checkpoint {checkpoint.number}"
            if not is_there or checkpoint.sha256 not in ("", found.sha256):
                raise DamagedError(f"{what} is missing, or does not match its checksum")
            yield _whole(copy, found, what)

    def _put_back(self, found: Snapshot) -> None:
        key, good = self.snapshot_key(), self.journal.last_good
        if not good or found.state == "unreadable":
            self.store.delete(key)
            if self._get_doubting(key, io.BytesIO(), is_expected=False):
                raise ChangedError("its snapshot is still there")
        if good and not (found.sha256 and found.sha256 == good.sha256):
            if self.store.awaits_engine(key):
                self._commit(replace(self.journal, is_replacing=True))  # Whatever the run that makes it may save.
                raise BucketMissingError(f"its engine does not make the bucket {key.bucket}.")
            self.say(f"putting checkpoint {good.number} of {self.instance} back, at tick {good.tick}")
            try:
                with self._reading_copy(good) as copy:
                    self._overwrite_snapshot(copy, found)
            except DamagedError as error:
                self.say(str(error))
                self._commit(decisions.without_copy(self.journal, good, found, self._now()))
                return
        self._commit(replace(self.journal, is_replacing=False))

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

    def _commit(self, after: Journal, content: IO[bytes] | None = None) -> None:
        """Store the new copy, then the journal that lists it, and only then remove what that no longer lists."""
        if after == self.journal and self._revision:
            return
        new_files = after.files - self.journal.files if content else set()
        wanted = after.request or self.journal.request
        try:
            for name in new_files:
                assert content
                self._store_copy(name, content, wanted.outcome.file if wanted else "")
            stored = {"", *self.journal.files, *new_files}
            after = replace(after, checkpoints=tuple(each for each in after.checkpoints if each.file in stored))
            self._write(after.pruned(self._keep))
        except (FullError, ChangedError):  # After any other fault the journal may have been written.
            self._delete(new_files)
            raise

    def _store_copy(self, name: str, content: IO[bytes], wanted: str) -> None:
        """In a full store it drops old copies, but only if that is enough for this one to fit."""
        size = content.seek(0, io.SEEK_END)
        for is_last_try in (False, True):
            try:
                self.store.require_room_under_cap(size)
                self.store.put(self.store.file_key(name), content, replacing="")
                return
            except FullError as error:
                dropped = decisions.to_drop(self.journal, error.shortfall or size, wanted)
                if is_last_try or not dropped:
                    bucket = self._journal_key.bucket
                    raise FullError(f"there is no room for a checkpoint in {bucket}. Give it more.") from None
            self.was_full = True
            self.say(f"the store is full, so {self.instance} drops its oldest checkpoints")
            self._delete(dropped)  # First, since even a shorter journal needs room.
            kept = tuple(each for each in self.journal.checkpoints if each.file not in dropped)
            self._write(replace(self.journal, checkpoints=kept))

    def _write(self, journal: Journal) -> None:
        text = io.BytesIO(journal.to_json().encode())
        self._revision = self.store.put(self._journal_key, text, self._revision)
        unlisted, self.journal = self.journal.files - journal.files, journal
        with suppress(StoreError):  # The mirror is then a step behind, which a repair allows for.
            self.store.put(self.mirror_key, text, self._revision_of(self.mirror_key))
        self._delete(unlisted)

    def _delete(self, files: set[str]) -> None:
        for name in sorted(files):
            with suppress(StoreError):  # Then it is an orphan, and goes later.
                self.store.delete(self.store.file_key(name))


def _whole(content: IO[bytes], found: Snapshot, what: str) -> IO[bytes]:
    faults = {"cut": "is cut short", "foreign": "is not a World Engine snapshot", "unreadable": "cannot be read"}
    if fault := faults.get(found.state):
        raise DamagedError(f"{what} {fault}")
    return content


def _described(outcome: Checkpoint, found: Snapshot, file: str) -> Checkpoint:
    return replace(outcome, tick=found.tick, size=found.size, format=found.format, sha256=found.sha256, file=file)
