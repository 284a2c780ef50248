"""One instance's world in a store: reads it, has `decisions` say what to do, and does that in a safe order."""

import io
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO, TypeVar

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.formats.journal import Checkpoint, Journal, KeeperError, Layout, Request
from worldstack.keeper.formats.legacy import with_legacy
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.store.base import (
    ORPHAN_AGE,
    ChangedError,
    DamagedError,
    FullError,
    Key,
    Store,
    StoreError,
    describe_file,
)

T = TypeVar("T")

JOURNAL = "journal.json"

_TRIES = 20
_DOUBT_SECONDS = 0.25


class BucketMissingError(KeeperError):
    """The world cannot be put back until the engine has run once, and made its bucket."""


class CheckpointRepository:
    """For one thread. Other keepers of the same instance may be at work, and the journal keeps them in step."""

    def __init__(self, store: Store, instance: str, keep: int, say: Callable[[str], object] = str) -> None:
        self.store, self.instance, self._keep, self._say = store, instance, keep, say
        self._journal_key = store.file_key(f"{instance}/{JOURNAL}")
        self.journal, self._revision = Journal(), ""
        self.was_full = False
        self.wipes_healed, self.healed_at = 0, 0

    def load(self) -> Journal:
        self._revision = self._get_doubting(self._journal_key, text := io.BytesIO(), is_expected=False)
        self.journal = Journal.from_json(text.getvalue()) if self._revision else Journal()
        if not self.journal.has_booted:
            self.journal = with_legacy(self.journal, self.store.legacy_names(self.instance))
        return self.journal

    def snapshot_key(self, layout: Layout | None = None) -> Key:
        return self.store.snapshot_key(self.instance, layout or self.journal.layout)

    def prepare_boot(self, image: str) -> Snapshot:
        """Leave the right world where the engine will look, with a copy of it kept, and describe it."""

        def step() -> Snapshot | None:
            # While it is being replaced, a snapshot that is absent is no loss.
            lost = ("wiped", "cut") if self.journal.is_replacing else ("wiped", "cut", "absent")
            with self._reading_snapshot() as (found, content):
                journal, action = decisions.at_boot(self.journal, found, image, self._new_file(), _now())
                self._commit(journal, content)
            if action == "put back":
                is_wiped = found.state in lost and bool(self.journal.last_good)
                self._put_back(found)
                if is_wiped:
                    self.wipes_healed, self.healed_at = self.wipes_healed + 1, _now()
            return found if action == "start" else None

        for _ in range(_TRIES + len(self.load().checkpoints)):
            if given := self._retrying(step):
                return given
        raise KeeperError("its snapshot does not stay as it was written. Is another deployment running this world?")

    def take_checkpoint(self, stale_after: int) -> list[str]:
        """Returns what needs a person."""

        def step() -> list[str]:
            with self._reading_snapshot() as (found, content):
                journal, troubles = decisions.at_schedule(self.journal, found, self._new_file(), _now(), stale_after)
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
                self._commit(decisions.at_interval(self.journal, found, self._new_file(), _now()), content)
            return found.size

        return self._retrying(step)

    def is_unknown(self) -> bool:
        if self.load().checkpoints:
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
            if decisions.is_rejected(self.journal, found) or found.state in ("wiped", "absent"):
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
            born = name.removeprefix(f"{self.instance}/").partition("-")[0]
            if name not in files and born.isdecimal() and _now() - int(born) > ORPHAN_AGE:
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
        return f"{self.instance}/{_now()}-{secrets.token_hex(6)}"

    def _retrying(self, step: Callable[[], T]) -> T:
        for _ in range(_TRIES - 1):
            with suppress(ChangedError):
                self.load()
                return step()
        self.load()
        return step()

    @contextmanager
    def _reading_snapshot(self) -> Iterator[tuple[Snapshot, IO[bytes]]]:
        with tempfile.TemporaryFile() as content:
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
            time.sleep(pause)
        return self.store.get(key, into)

    @contextmanager
    def _reading_copy(self, checkpoint: Checkpoint) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as copy:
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
        if good:
            if self.store.awaits_engine(key):
                self._commit(replace(self.journal, is_replacing=True))  # Whatever the run that makes it may save.
                raise BucketMissingError(f"its engine does not make the bucket {key.bucket}.")
            self._say(f"putting checkpoint {good.number} of {self.instance} back, at tick {good.tick}")
            try:
                with self._reading_copy(good) as copy:
                    self.store.put(key, copy, replacing=found.revision)
                    with self._reading_snapshot() as (written, _):
                        if written.sha256 != describe_file(copy).sha256:
                            raise ChangedError("its snapshot is not what was just written")
            except DamagedError as error:
                self._say(str(error))
                return self._commit(decisions.without_copy(self.journal, good, found, _now()))
        return self._commit(replace(self.journal, is_replacing=False))

    def _commit(self, after: Journal, content: IO[bytes] | None = None) -> None:
        """Store the new copy, then the journal that lists it, and only then remove what that no longer lists."""
        if after == self.journal and self._revision:
            return None
        new_files = after.files - self.journal.files
        unwritten = set(new_files)
        for keep in range(self._keep, 0, -1):
            try:
                if keep < self._keep:
                    self._make_room(keep, after.request)
                for name in list(unwritten):
                    assert content
                    self.store.put(self.store.file_key(name), content, replacing="")
                    unwritten.remove(name)
                after = replace(after, checkpoints=tuple(self._still_stored(after, new_files)))
                return self._write(after.pruned(keep))
            except FullError:
                continue
            except ChangedError:
                self._delete(new_files)
                raise
        self._delete(new_files)
        raise FullError(f"there is no room for a checkpoint in {self._journal_key.bucket}. Give it more.")

    def _still_stored(self, after: Journal, new_files: set[str]) -> Iterator[Checkpoint]:
        stored = {"", *self.journal.files, *new_files}
        return (each for each in after.checkpoints if each.file in stored)

    def _make_room(self, keep: int, request: Request | None) -> None:
        """Copies go first here, since even a shorter journal needs room."""
        self.was_full = True
        kept, wanted = self.journal.pruned(keep).checkpoints, request and request.outcome.file
        checkpoints = tuple(
            each for each in self.journal.checkpoints if each in kept or (wanted and each.file == wanted)
        )
        if (fewer := replace(self.journal, checkpoints=checkpoints)) != self.journal:
            self._say(f"the store is full, so {self.instance} keeps only {keep} checkpoints of each kind")
            self._delete(self.journal.files - fewer.files)
            self._write(fewer)

    def _write(self, journal: Journal) -> None:
        self._revision = self.store.put(self._journal_key, io.BytesIO(journal.to_json().encode()), self._revision)
        unlisted, self.journal = self.journal.files - journal.files, journal
        self._delete(unlisted)

    def _delete(self, files: set[str]) -> None:
        for name in files:
            with suppress(StoreError):  # Then it is an orphan, and goes later.
                self.store.delete(self.store.file_key(name))


def _now() -> int:
    return int(time.time())


def _whole(content: IO[bytes], found: Snapshot, what: str) -> IO[bytes]:
    faults = {"cut": "is cut short", "foreign": "is not a World Engine snapshot", "unreadable": "cannot be read"}
    if fault := faults.get(found.state):
        raise DamagedError(f"{what} {fault}")
    return content


def _described(outcome: Checkpoint, found: Snapshot, file: str) -> Checkpoint:
    return replace(outcome, tick=found.tick, size=found.size, format=found.format, sha256=found.sha256, file=file)
