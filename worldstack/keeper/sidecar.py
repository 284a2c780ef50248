"""The keeper beside an engine. The shard's container asks it, over the pod's loopback, for leave to start.

A running engine never depends on it: if it is away, only the next boot waits.
"""

import json
import socket
import socketserver
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

from worldstack.keeper.journal import KeeperError
from worldstack.keeper.keeper import BucketMissingError, Keeper
from worldstack.keeper.paths import PORT
from worldstack.keeper.store import StoreError
from worldstack.keeper.trial import Finding, Trial

ENGINE_PORT = 8080

Standing = Literal["proving", "unproven", "restored", "shrunk"]

_STORE_SECONDS = 10
_SWEEP_SECONDS = 10
"""The engine gives a save 2 s, so one that has not grown for this long has failed."""
_ORDER_SECONDS = 600
"""busybox's wget gives up after 900, and would leave our thread behind."""


class Run:
    """One start of the engine, and the order to kill it."""

    def __init__(self) -> None:
        self.is_over, self.reason, self.has_listened = threading.Event(), "", False

    def end(self, reason: str = "") -> None:
        self.reason = reason
        self.is_over.set()


class Sidecar:
    def __init__(self, keeper: Keeper, trial: Trial) -> None:
        self._keeper, self._trial, self._lock, self._run = keeper, trial, threading.Lock(), Run()
        self._refusal, self._has_made_bucket = "", False
        self._standing: Standing | None = None

    def boot(self) -> str:
        """`start`, `refuse`, or `make-bucket` for a run of the engine that is meant to fail."""
        self._run.end()
        with self._lock:
            self._run, is_second_try, self._has_made_bucket = Run(), self._has_made_bucket, False
            try:
                self._patiently(lambda: self._prepare(is_second_try))
            except KeeperError as error:
                self._has_made_bucket = isinstance(error, BucketMissingError) and not is_second_try
                self._refusal = f"worldstack: {self._keeper.instance} will not start: {error}"
                return "make-bucket" if self._has_made_bucket else "refuse"
            self._announce("proving" if self._trial.is_proving else "unproven")
            return "start"

    def refusal(self) -> str:
        return self._refusal

    def await_kill_order(self) -> str:
        if not (run := self._run).is_over.wait(_ORDER_SECONDS):
            raise ConnectionAbortedError  # It asks again.
        return run.reason

    def stopping(self) -> str:
        """The engine saves, closes its port, and then waits 10 s for streams that never end. It gets one."""
        if (run := self._run).has_listened:
            while self._is_listening():
                time.sleep(0.05)
            threading.Timer(1, run.end).start()
        return ""

    def watch(self) -> None:
        """Never returns."""
        suspects, swept = set[tuple[str, int]](), time.monotonic()
        while True:
            try:
                self._run.has_listened = self._run.has_listened or self._is_listening()
                with self._lock, suppress(KeeperError):  # The engine's own log tells of a store that is away.
                    if not self._standing and self._run.has_listened:  # We have restarted beside a running engine.
                        self._keeper.load()
                        self._announce("unproven")
                    self._judge()
                    if time.monotonic() - swept > _SWEEP_SECONDS:
                        swept, suspects = time.monotonic(), self._keeper.remove_failed_saves(suspects)
            except Exception:  # noqa: BLE001 A sidecar that exits makes its pod unready, and shuts the players out.
                traceback.print_exc()
            if self._standing == "proving" and self._trial.given and not self._trial.is_proving:
                self._announce("unproven")
            time.sleep(0.2 if self._standing == "proving" or not self._run.has_listened else 1)

    def _prepare(self, has_made_bucket: bool) -> None:
        self._judge(has_exited=True)
        self._trial.prepare(has_made_bucket)
        self._keeper.remove_failed_saves()

    def _judge(self, has_exited: bool = False) -> None:
        def kill(finding: Finding) -> None:
            if not has_exited:
                self._run.end(f"worldstack: {self._keeper.instance} {finding.message}\n")

        finding = self._trial.check(bool(self._trial.given) and self._is_listening(), kill)
        if finding and (finding.verdict == "restored" or finding.verdict == "shrunk"):
            self._announce(finding.verdict, finding.message)

    def _patiently(self, work: Callable[[], None]) -> None:
        deadline = time.monotonic() + _STORE_SECONDS
        while time.monotonic() < deadline:
            with suppress(StoreError):
                return work()
            time.sleep(0.5)
        return work()

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ENGINE_PORT)) == 0

    def _announce(self, standing: Standing, message: str = "") -> None:
        """The last of these lines in the log is what a rollout goes by."""
        self._standing = standing
        print(json.dumps({"standing": standing, "layout": self._keeper.journal.layout, "message": message}), flush=True)


def serve(sidecar: Sidecar, report: Callable[[], Iterable[str]], port: int = PORT) -> None:
    """As much of HTTP as busybox's wget needs."""
    answers: dict[bytes, Callable[[], Iterable[str]]] = {
        b"/boot": lambda: [sidecar.boot()],
        b"/refusal": lambda: [sidecar.refusal(), "\n"],
        b"/kill-order": lambda: [sidecar.await_kill_order()],
        b"/stopping": lambda: [sidecar.stopping()],
        b"/report": report,
    }

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            path = b"".join(self.rfile.readline().split()[1:2])
            while self.rfile.readline().strip():
                pass
            with suppress(ConnectionError):
                parts = answers[path]()
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
                self.wfile.writelines(part.encode() for part in parts)

    socketserver.ThreadingTCPServer.allow_reuse_address = socketserver.ThreadingTCPServer.daemon_threads = True
    server = socketserver.ThreadingTCPServer(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
    sidecar.watch()
