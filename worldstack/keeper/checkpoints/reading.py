"""Reading a world, or a copy of it, into a temporary file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from worldstack.keeper.formats.journal import Checkpoint
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.host import Host
from worldstack.keeper.store.base import DamagedError, Key, Store, describe_file

_DOUBT_SECONDS = 0.25


class Reader:
    def __init__(self, store: Store, host: Host) -> None:
        self._store = store
        self._host = host

    def get(self, key: Key, into: IO[bytes], is_expected: bool) -> str:
        """A store that is changing its leader can say "not found" of what is there, so it is asked again."""
        pauses = [_DOUBT_SECONDS, _DOUBT_SECONDS] if is_expected else [0]
        for seconds in pauses:
            revision = self._store.get(key, into)
            if revision:
                return revision
            self._host.sleep(seconds)
        return self._store.get(key, into)

    @contextmanager
    def snapshot(self, key: Key, is_expected: bool) -> Iterator[tuple[Snapshot, IO[bytes]]]:
        """Gives its description and its bytes, whatever state it is in."""
        with self._host.temporary_file() as content:
            try:
                revision = self.get(key, content, is_expected)
                found = describe_file(content, revision) if revision else Snapshot("absent")
            except DamagedError:
                found = Snapshot("unreadable")
            yield found, content

    @contextmanager
    def copy(self, checkpoint: Checkpoint) -> Iterator[IO[bytes]]:
        """Raises DamagedError unless it is whole."""
        what = f"checkpoint {checkpoint.number}"
        with self._host.temporary_file() as content:
            revision = self.get(self._store.file_key(checkpoint.file), content, is_expected=True)
            found = describe_file(content)
            has_other_bytes = checkpoint.sha256 and checkpoint.sha256 != found.sha256
            if not revision or has_other_bytes:
                raise DamagedError(f"{what} is missing, or does not match its checksum")
            require_whole(found, what)
            yield content


def require_whole(found: Snapshot, what: str) -> None:
    if found.state == "cut":
        raise DamagedError(f"{what} is cut short")
    if found.state == "foreign":
        raise DamagedError(f"{what} is not a World Engine snapshot")
    if found.state == "unreadable":
        raise DamagedError(f"{what} cannot be read")
