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

from worldstack.keeper import decisions
from worldstack.keeper.journal import LAYOUTS, KeeperError, Layout
from worldstack.keeper.keeper import BucketMissingError, Keeper
from worldstack.keeper.paths import PORT
from worldstack.keeper.snapshot import Snapshot
from worldstack.keeper.store import StoreError

ENGINE_PORT = 8080
PROOF_SECONDS = 15
"""How long a rollout waits for an engine's first save. The keeper itself goes on watching for it."""

Standing = Literal["waiting", "proving", "unproven", "restored", "shrunk"]

_STORE_SECONDS = 10
_SWEEP_SECONDS = 10
"""The engine gives a save 2 s, so one that has not grown for this long has failed."""
_BACK = "`worldstack rollback --with-snapshots` goes back to the release before, with the world as that left it"


class Run:
    """One start of the engine, and the order to kill it."""

    def __init__(self) -> None:
        self.is_over, self.reason, self.has_listened = threading.Event(), "", False

    def end(self, reason: str = "") -> None:
        self.reason = reason
        self.is_over.set()


class Sidecar:
    def __init__(
        self, keeper: Keeper, image: Callable[[], str], shrink_limit: float, engine_port: int = ENGINE_PORT
    ) -> None:
        self._keeper, self._image, self._shrink_limit, self._engine_port = keeper, image, shrink_limit, engine_port
        self._lock, self._run = threading.Lock(), Run()
        self._given: Snapshot | None = None
        """The world that the engine was started on, until a save has shown what it made of it."""
        self._elsewhere: dict[Layout, tuple[bool, Snapshot]] = {}
        self._began, self._saw_tick_zero = 0.0, False
        self._failures, self._refusal, self._has_rehearsed = 0, "", False
        self._standing: Standing = "waiting"

    def boot(self) -> str:
        """`start`, `refuse`, or `make-bucket` for a run of the engine that is meant to fail."""
        self._run.end()
        with self._lock:
            self._run = Run()
            try:
                self._patiently(self._prepare)
            except KeeperError as error:
                if isinstance(error, BucketMissingError) and not self._has_rehearsed:
                    self._has_rehearsed = True
                    return "make-bucket"
                self._refusal = f"worldstack: {self._keeper.instance} will not start: {error}"
                return "refuse"
            finally:
                self._announce("proving" if self._given and self._given.state == "good" else "unproven")
            return "start"

    def refusal(self) -> str:
        return self._refusal

    def await_kill_order(self) -> str:
        (run := self._run).is_over.wait()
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
        suspects, swept = set[tuple[str, int]](), 0.0
        while True:
            self._run.has_listened = self._run.has_listened or self._is_listening()
            try:
                with self._lock, suppress(KeeperError):  # The engine's own log tells of a store that is away.
                    self._check_first_save()
                    if time.monotonic() - swept > _SWEEP_SECONDS:
                        swept, suspects = time.monotonic(), self._sweep(suspects)
            except Exception:  # noqa: BLE001 A sidecar that exits makes its pod unready, and shuts the players out.
                traceback.print_exc()
            if self._standing == "proving" and time.monotonic() - self._began > PROOF_SECONDS:
                self._announce("unproven")
            time.sleep(0.2 if self._standing == "proving" or not self._run.has_listened else 1)

    def _prepare(self) -> None:
        self._check_first_save(has_exited=True)
        self._given, keeper = None, self._keeper
        try:
            given = keeper.prepare_boot(self._image())
        except BucketMissingError:
            # An engine that has made a bucket of the other name has shown where it saves.
            made = [each for each in self._other_layouts() if not keeper.store.awaits_engine(keeper.snapshot_key(each))]
            if not (self._has_rehearsed and made):
                raise
            keeper.change(lambda journal: decisions.moved(journal, made[0]))
            given = keeper.prepare_boot(self._image())
        if self._failures > 1:
            raise KeeperError(f"its engine keeps coming up without its world, which is safe. {_BACK}.")
        self._sweep(keeper.store.unfinished_saves(keeper.snapshot_key()))
        self._elsewhere = {layout: self._look(layout) for layout in self._other_layouts()}
        self._given, self._began, self._saw_tick_zero, self._has_rehearsed = given, time.monotonic(), False, False

    def _check_first_save(self, has_exited: bool = False) -> None:
        keeper, given = self._keeper, self._given
        if not given:
            return
        saved = keeper.store.glance(keeper.snapshot_key())
        if saved.revision == given.revision:
            self._follow_engine(given)
        elif saved.state == "wiped" and given.state == "good":
            self._saw_tick_zero = (
                True  # A failed boot's last act, or an empty world's first. Only the second saves again.
            )
        elif saved.state in ("good", "wiped"):
            verdict = "unrestored" if self._saw_tick_zero else decisions.judge(given, saved, self._shrink_limit)
            if verdict == "unrestored":
                self._failures += 1
                self._kill(
                    f"came up without its world, which was at tick {given.tick} and is safe. {_BACK}.", has_exited
                )
            keeper.change(lambda journal: decisions.after_verdict(journal, verdict, int(time.time())))
            self._given = None
            sizes = f"{saved.world_size:,} bytes, where it had {given.world_size:,}"
            if verdict == "shrunk":
                self._announce(
                    verdict, f"came up with {sizes}. {_BACK}. If this is meant, `worldstack restart` accepts it."
                )
            elif verdict == "restored":
                self._announce(verdict)

    def _follow_engine(self, given: Snapshot) -> None:
        """Engines differ in where they save. One shows it by making a bucket, or by a save that is not here."""
        for layout, (was_missing, before) in self._elsewhere.items():
            is_missing, now = self._look(layout)
            # What was newer than our own world belongs to another organization's game of the same name.
            is_idle = before.time <= given.time if given.state == "good" else given.state == "absent"
            if is_idle and (was_missing > is_missing or now.revision != before.revision):
                self._move(given, layout)
                return

    def _move(self, given: Snapshot, layout: Layout) -> None:
        keeper, has_world = self._keeper, given.state == "good"
        if has_world:
            self._kill(f"saves under another name, {'/'.join(keeper.snapshot_key(layout))}. Its world will follow.")
        keeper.change(lambda journal: decisions.moved(journal, layout, has_world))
        self._given = None
        self._announce("proving" if has_world else "restored")

    def _kill(self, reason: str, has_exited: bool = False) -> None:
        if not has_exited:
            self._run.end(f"worldstack: {self._keeper.instance} {reason}\n")

    def _look(self, layout: Layout) -> tuple[bool, Snapshot]:
        store, key = self._keeper.store, self._keeper.snapshot_key(layout)
        try:
            return (True, Snapshot("absent")) if store.awaits_engine(key) else (False, store.glance(key))
        except StoreError:  # A policy may allow only the name that the engine uses.
            return True, Snapshot("absent")

    def _other_layouts(self) -> list[Layout]:
        return [each for each in LAYOUTS if each != self._keeper.journal.layout]

    def _sweep(self, suspects: set[tuple[str, int]]) -> set[tuple[str, int]]:
        """A save that times out or is killed leaves its pieces for ever, until there is no room for the next."""
        store, key = self._keeper.store, self._keeper.snapshot_key()
        unfinished = store.unfinished_saves(key)
        for save, _ in unfinished & suspects:
            store.remove_save(key, save)
        return unfinished

    def _patiently(self, work: Callable[[], None]) -> None:
        deadline = time.monotonic() + _STORE_SECONDS
        while time.monotonic() < deadline:
            with suppress(StoreError):
                return work()
            time.sleep(0.5)
        return work()

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._engine_port)) == 0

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
