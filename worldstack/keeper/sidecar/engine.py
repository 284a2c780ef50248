"""One run of the engine in the shard's container, where start.sh carries out our orders."""

import socket
import threading
import time
from contextlib import suppress

from worldstack.keeper.formats.journal import KeeperError

PORT = 8080


class Run:
    def __init__(self) -> None:
        self.began, self.listening_since = time.time(), 0.0
        self.is_ticking, self.has_exited = threading.Event(), threading.Event()
        self.must_stop, self.must_die, self.reason = threading.Event(), threading.Event(), ""
        self.must_pause, self.may_resume = threading.Event(), threading.Event()
        self.is_to_be_repeated = False
        """Whether start.sh should stay for another run, since this one's end is no fault of the engine's."""

    def is_listening(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", PORT), timeout=1):
            self.listening_since = self.listening_since or time.time()
            return True
        return False

    def pause(self) -> None:
        self.may_resume.clear()
        self.must_pause.set()

    def resume(self) -> None:
        self.must_pause.clear()
        self.may_resume.set()

    def stop(self, seconds: float = 12) -> None:
        """The engine saves, closes its port, and then waits 10 s for streams that never end. That is cut short."""
        self.must_stop.set()
        deadline = time.monotonic() + seconds
        while self.is_listening() and time.monotonic() < deadline:
            time.sleep(0.005)
        self.has_exited.wait(0.02)
        self.kill()

    def kill(self, reason: str = "") -> None:
        """With no final save."""
        self.reason = self.reason or reason
        self.must_die.set()
        if not self.has_exited.wait(5):
            raise KeeperError("its engine does not end.")

    def note_exit(self) -> None:
        for each in (self.has_exited, self.must_stop, self.must_die, self.must_pause, self.may_resume):
            each.set()  # The orders too, to free those who wait for them.
