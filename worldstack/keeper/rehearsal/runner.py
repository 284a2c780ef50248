"""Running a program in another container of the rehearsal's pod, through runner.sh."""

import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.last_words import last_words
from worldstack.keeper.formats.paths import TOOLS

_PAGE = 4096
_LOG_TAIL_BYTES = 1 << 18


class ContainerKilledError(KeeperError):
    pass


class Runner:
    def __init__(self, name: str) -> None:
        """Waits until the container has started. The container ends when this process does."""
        self._name = name
        self._log = Path(TOOLS, f"{name}.log")
        self._memory = Path(TOOLS, f"{name}.memory")
        self._orders = _pipe(f"{name}.orders").open("wb", buffering=0)
        self._pipe_of_replies = _pipe(f"{name}.replies").open()
        self._replies = SimpleQueue[str]()
        self._has_exited = threading.Event()
        self._pid = ""
        self._is_killed = False
        self.exit_status = 0
        threading.Thread(target=self._listen, daemon=True).start()

    def start(self, instance: str, storage: str = "") -> None:
        """`storage` takes the place of the container's CARDINAL_SNAPSHOT_STORAGE_TYPE."""
        self._has_exited.clear()
        self._pid = self._order(f"start {instance} {storage}").removeprefix("started ")

    def has_exited(self, wait_seconds: float | None = 0) -> bool:
        has_exited = self._has_exited.wait(wait_seconds)
        if self._is_killed:
            raise self._killed()
        return has_exited

    def signal(self, name: str) -> None:
        if not self.has_exited():
            self._order(f"signal {self._pid} {name}")

    def kill(self) -> None:
        self.signal("KILL")
        self.has_exited(wait_seconds=None)

    def log(self) -> str:
        """The end of what the program has printed since it was started."""
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - _LOG_TAIL_BYTES))
            return file.read().decode(errors="replace")

    def last_words(self) -> str:
        return last_words(self.log())

    def heap(self) -> Iterator[bytes | mmap.mmap]:
        for line in bytes(self._fetch(f"maps {self._pid}")).splitlines():
            addresses, permissions, _, _, inode, *_ = line.split()
            if permissions == b"rw-p" and inode == b"0":
                start, end = (int(each, 16) for each in addresses.split(b"-"))
                yield self._fetch(f"memory {self._pid} {start // _PAGE} {(end - start) // _PAGE}")

    def read(self, address: int, size: int) -> bytes:
        page, offset = divmod(address, _PAGE)
        pages = (offset + size) // _PAGE + 1
        return self._fetch(f"memory {self._pid} {page} {pages}")[offset : offset + size]

    def _fetch(self, order: str) -> bytes | mmap.mmap:
        """What the order leaves in a file. It is empty if the order failed."""
        self._order(order)
        if not self._memory.exists():
            return b""
        with self._memory.open("rb") as file:
            size = self._memory.stat().st_size
            self._memory.unlink()
            return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else b""

    def _order(self, order: str) -> str:
        with suppress(BrokenPipeError):  # The other pipe has then ended too, which gives an empty reply.
            self._orders.write(f"{order}\n".encode())
        reply = "" if self._is_killed else self._replies.get()
        if not reply:
            raise self._killed()
        return reply

    def _listen(self) -> None:
        for line in self._pipe_of_replies:
            if line.startswith("exited "):
                self.exit_status = int(line.removeprefix("exited "))
                self._has_exited.set()
            else:
                self._replies.put(line.strip())
        self._is_killed = True
        self._has_exited.set()
        self._replies.put("")

    def _killed(self) -> ContainerKilledError:
        return ContainerKilledError(f"the container of its {self._name} was killed, most likely for lack of memory")


def _pipe(name: str) -> Path:
    """Whichever side comes first makes it, for any user."""
    path = Path(TOOLS, name)
    with suppress(FileExistsError):
        os.mkfifo(path, 0o666)
    return path
