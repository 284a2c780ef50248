"""One instance's journal in a store, and the copies that it lists. The two are changed in a safe order."""

import io
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import IO, TypeVar

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.reading import Reader
from worldstack.keeper.formats.journal import DamagedJournalError, Journal
from worldstack.keeper.host import Host
from worldstack.keeper.store.base import ORPHAN_AGE, ChangedError, DamagedError, FullError, Key, Store, StoreError
from worldstack.keeper.store.legacy import instance_of, upgraded_journal

T = TypeVar("T")

TRIES = 20


class Catalog:
    """For one thread. Other keepers of the same instance may be at work, and the journal keeps them in step."""

    def __init__(self, store: Store, instance: str, keep: int, say: Callable[[str], object], host: Host) -> None:
        self._store = store
        self._instance = instance
        self._keep = keep
        self._say = say
        self._host = host
        self._journal_key = store.file_key(f"{instance}/journal.json")
        self._revision = ""
        self.mirror_key = store.file_key(f"{instance}/journal.mirror.json")
        self.journal = Journal()
        """As it was last read or written."""
        self.was_full = False
        """Checkpoints have been dropped to make room."""

    def load(self) -> Journal:
        text = io.BytesIO()
        try:
            revision = Reader(self._store, self._host).get(self._journal_key, text, is_expected=False)
        except DamagedError:
            raise DamagedJournalError from None
        stored = Journal.from_json(text.getvalue()) if revision else Journal()
        self.journal = upgraded_journal(stored, self._store, self._instance)
        self._revision = revision
        return self.journal

    def transaction(self, step: Callable[[], T]) -> T:
        """Load the journal and run `step`. If another keeper has written in between, start again."""
        for _ in range(TRIES - 1):
            try:
                self.load()
                return step()
            except ChangedError:
                continue
        self.load()
        return step()

    def commit(self, after: Journal, content: IO[bytes] | None = None) -> None:
        """Store the new copy, then the journal that lists it, and only then remove what that no longer lists."""
        if after == self.journal and self._revision:
            return
        new_files = after.files - self.journal.files if content else set()
        request = after.request or self.journal.request
        try:
            for name in new_files:
                assert content
                self.store_copy(name, content, wanted=request.outcome.file if request else "")
            stored = self.journal.files | new_files  # Making room may have dropped some that `after` lists.
            checkpoints = tuple(each for each in after.checkpoints if not each.file or each.file in stored)
            self._write(replace(after, checkpoints=checkpoints).pruned(self._keep))
        except (FullError, ChangedError):  # After any other fault the journal may have been written.
            self.delete_copies(new_files)
            raise

    def overwrite(self, journal: Journal) -> None:
        """Write this journal over whatever is there, and remove no copy."""
        self._revision = self._revision_of(self._journal_key)
        self.journal = journal
        self._write(journal)

    def new_copy_name(self) -> str:
        return f"{self._instance}/{int(self._host.now())}-{secrets.token_hex(6)}"

    def is_copy(self, name: str) -> bool:
        """Whether a file of the store may be a copy of this world, listed or not."""
        return instance_of(name) == self._instance and not name.endswith(".json")

    def store_copy(self, name: str, content: IO[bytes], wanted: str) -> None:
        """In a full store this drops old copies other than `wanted`, but only if that is enough for this one to fit."""
        size = content.seek(0, io.SEEK_END)
        for is_last_try in (False, True):
            try:
                self._store.require_room_under_cap(size)
                self._store.put(self._store.file_key(name), content, replacing="")
                return
            except FullError as error:
                dropped = decisions.to_drop(self.journal, error.shortfall or size, wanted)
                if is_last_try or not dropped:
                    bucket = self._journal_key.bucket
                    advice = "Raise checkpoints.max_bytes, or give the store more room."
                    raise FullError(f"there is no room for a checkpoint in {bucket}. {advice}") from None
            self._drop(dropped)

    def delete_copies(self, names: set[str]) -> None:
        for name in sorted(names):
            with suppress(StoreError):  # Then it is an orphan, and goes later.
                self._store.delete(self._store.file_key(name))

    def remove_orphans(self, names: list[str]) -> None:
        """Of these files, remove the copies whose writer was killed before it could list them."""
        listed = self.load().files
        if not self._revision:  # A stray "not found" of the journal would make orphans of all.
            return
        for name in names:
            written_at = self._written_at(name)
            if name not in listed and written_at and int(self._host.now()) - written_at > ORPHAN_AGE:
                self._store.delete(self._store.file_key(name))

    def _written_at(self, name: str) -> int:
        """The time in a name that `new_copy_name` made, or 0 for any other."""
        folder, _, rest = name.partition("/")
        time = rest.partition("-")[0]
        return int(time) if folder == self._instance and time.isdecimal() else 0

    def _drop(self, names: set[str]) -> None:
        self.was_full = True
        self._say(f"the store is full, so {self._instance} drops its oldest checkpoints")
        self.delete_copies(names)  # First, since even a shorter journal needs room.
        kept = tuple(each for each in self.journal.checkpoints if each.file not in names)
        self._write(replace(self.journal, checkpoints=kept))

    def _write(self, journal: Journal) -> None:
        text = io.BytesIO(journal.to_json().encode())
        self._revision = self._store.put(self._journal_key, text, self._revision)
        unlisted = self.journal.files - journal.files
        self.journal = journal
        with suppress(StoreError):  # The mirror is then a step behind, which a repair allows for.
            self._store.put(self.mirror_key, text, self._revision_of(self.mirror_key))
        self.delete_copies(unlisted)

    def _revision_of(self, key: Key) -> str:
        try:
            return self._store.get(key, io.BytesIO())
        except DamagedError as error:
            return error.revision
