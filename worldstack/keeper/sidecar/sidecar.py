"""The keeper beside an engine. It lets the engine start when this pod has the lease, and hands the world over.

A running engine never depends on it: if it is away, only the next boot waits. Each step may be cut off by a kill.
"""

import json
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from worldstack.keeper.checkpoints.repository import BucketMissingError, CheckpointRepository
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.paths import READY, SCRATCH
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS, RECONNECT_SECONDS
from worldstack.keeper.sidecar.announcer import Announcer
from worldstack.keeper.sidecar.engine import Run
from worldstack.keeper.sidecar.fence import Fence
from worldstack.keeper.sidecar.trial import Finding, Trial
from worldstack.keeper.sidecar.turn import Turn
from worldstack.keeper.store.base import StoreError

T = TypeVar("T")

Standing = Literal["waiting", "proving", "unproven", "restored", "shrunk", "failed"]

_MEMORY = Path(SCRATCH, "memory.json")
_STORE_SECONDS = 10
_SWEEP_SECONDS = 10
"""The engine gives a save 2 s, so one that has not grown for this long has failed."""
_ORDER_SECONDS = 600
"""busybox's wget gives up after 900, and would leave our thread behind."""
_ASK_AGAIN_SECONDS = 30
"""A pod that is still there this long after handing over is the one that Kubernetes wants, as after a rollback."""
_MOST_HANDOVERS = 3


class Patience(NamedTuple):
    boot_timeout: int
    is_quiet: bool
    """At its log level the engine does not say when it starts to tick, so it is given a second."""


@dataclass(frozen=True)
class Memory:
    """What a keeper that has been killed needs to know when it restarts."""

    is_open: bool = False
    """The engine runs its world, and the gates may send it requests."""
    began: float = 0
    first_tick: int = 0
    failure: str = ""
    """Why this pod gave the world back. It does not ask for it again."""
    handovers: int = 0
    handed_over_at: float = 0


class Sidecar:
    def __init__(
        self,
        keeper: CheckpointRepository,
        trial: Trial,
        turn: Turn,
        announcer: Announcer,
        fence: Fence,
        patience: Patience,
    ) -> None:
        self._keeper, self._trial, self._turn = keeper, trial, turn
        self._announcer, self._fence, self._patience = announcer, fence, patience
        self._memory = Memory(**json.loads(_MEMORY.read_text())) if _MEMORY.exists() else Memory()
        self._lock, self._adopting, self._wake = threading.Lock(), threading.Lock(), threading.Event()
        self._run: Run | None = None
        self._has_booted = self._has_made_bucket = False
        self._said: tuple[Standing, str] | None = None
        self._asked_at, self.refusal = 0.0, ""

    def open_run(self) -> Run | None:
        return self._run if self._memory.is_open else None

    def metrics(self) -> dict[str, float]:
        return {
            "world_open": bool(self.open_run()),
            "handover_failed": bool(self._memory.failure),
            "wipes_healed_total": self._keeper.wipes_healed,
            "wipe_healed_timestamp_seconds": self._keeper.healed_at,
        }

    def boot(self) -> str:
        """`start`, `wait`, `refuse`, or `make-bucket` for a run of the engine that is meant to fail."""
        self._has_booted = True
        self._turn.on_news.clear()
        if self._run:
            self.exited()  # Its container was killed.
        with self._lock:
            is_second_try, self._has_made_bucket = self._has_made_bucket, False
            try:
                self._remember(is_open=False)
                if self._patiently(lambda: self._prepare(is_second_try)):
                    return "start"
            except KeeperError as error:
                self._has_made_bucket = isinstance(error, BucketMissingError) and not is_second_try
                self.refusal = f"worldstack: {self._keeper.instance} will not start: {error}"
                if self._has_made_bucket or not self._give_back(f"did not start: {error}"):
                    return "make-bucket" if self._has_made_bucket else "refuse"
        self._turn.on_news.wait(1)
        return "wait"

    def ticking(self) -> str:
        self._adopted().is_ticking.set()
        self._wake.set()
        return ""

    def await_order(self, order: Literal["stop", "kill", "pause", "resume"]) -> str:
        run = self._adopted()
        given = {"stop": run.must_stop, "kill": run.must_die, "pause": run.must_pause, "resume": run.may_resume}
        if not given[order].wait(_ORDER_SECONDS):
            raise ConnectionAbortedError  # It asks again.
        return f"worldstack: {self._keeper.instance} {run.reason}\n" if order == "kill" and run.reason else ""

    def exited(self) -> str:
        """`again` if the container should stay, to run the engine when its turn comes."""
        if not (run := self._run):
            return "exit"
        run.note_exit()
        with self._lock:
            was_open, self._run = self._memory.is_open, None
            self._close()
            if run.is_to_be_repeated or self._turn.is_leaving:
                return "again"
            return "again" if self._give_back(run.reason or "exited.", was_open) else "exit"

    def leave(self) -> str:
        """The pod is stopping. Its successor may be a while, and NATS may be stopping too, so it does not wait."""
        with self._lock, suppress(KeeperError):
            with suppress(StoreError):
                self._check_lease()  # A pod that has been replaced must make no final save.
            self._turn.is_leaving = True
            tick_seconds = self._stop_engine()
            if not self._turn.has_been_replaced():
                fallback = self._turn.lease.fallback if self._turn.has_fallback() else ""
                self._turn.pass_to(
                    self._turn.successor if self._turn.has_successor() else fallback,
                    fallback=fallback,
                    tick_seconds=tick_seconds,
                )
            if tick_seconds and self._keeper.store.has_fragile_snapshots():
                self._keeper.copy_recent_save()  # The same drain may be taking the server that has the final save.
        self._announcer.fall_silent()
        return ""

    def watch(self) -> None:
        """Never returns."""
        suspects, swept, announced = set[tuple[str, int]](), time.monotonic(), 0.0
        while True:
            try:
                with self._lock, suppress(KeeperError):  # The engine's own log tells of a store that is away.
                    is_paused = self._run and self._run.must_pause.is_set()
                    if time.monotonic() - announced > HEARTBEAT_SECONDS or is_paused or not self._said:
                        self._check_lease()
                        announced = time.monotonic()
                    self._follow_run()
                    if self._turn.successor and self._turn.is_ours:
                        self._hand_over()
                    if self._turn.is_ours and time.monotonic() - swept > _SWEEP_SECONDS:
                        swept, suspects = time.monotonic(), self._keeper.remove_failed_saves(suspects)
            except Exception:  # noqa: BLE001 A sidecar that exits makes its pod unready.
                traceback.print_exc()
            self._wake.wait(0.2 if self._run and (self._trial.is_proving or not self._memory.is_open) else 0.5)
            self._wake.clear()

    def _prepare(self, has_made_bucket: bool) -> bool:
        memory, turn = self._memory, self._turn
        is_due = time.time() - memory.handed_over_at > _ASK_AGAIN_SECONDS and memory.handovers < _MOST_HANDOVERS
        if turn.is_leaving or not turn.seek(may_ask=is_due and not memory.failure, is_last_resort=bool(memory.failure)):
            self._say("failed" if memory.failure else "waiting", memory.failure or turn.obstacle)
            return False
        self._fence.confirm(None, time.monotonic())
        self._announcer.announce(turn.lease.epoch, is_open=False)
        self._remember(handovers=memory.handovers * is_due)  # A world that came back unasked does not count.
        self._judge()
        given = self._trial.prepare(has_made_bucket)
        self._keeper.remove_failed_saves()
        self._run = Run()
        self._remember(began=self._run.began, first_tick=given.tick, failure="")
        self._say("proving" if self._trial.is_proving else "unproven")
        return True

    def _adopted(self) -> Run:
        """A keeper that has restarted learns of a running engine when start.sh asks for its orders."""
        with self._adopting:
            if not self._run and self._has_booted:
                raise ConnectionAbortedError  # A late question about a run that has ended.
            if not self._run:
                self._run = Run()
                self._run.is_to_be_repeated = not self._memory.is_open  # We no longer know how far it had come.
            return self._run

    def _check_lease(self) -> None:
        if self._turn.is_leaving or not (self._run or self._turn.is_ours):
            return
        read_at = time.monotonic()
        if not self._turn.has_been_replaced():
            self._fence.confirm(self._run, read_at)
            self._announcer.announce(self._turn.lease.epoch, self._memory.is_open and bool(self._run))
            if not self._said:
                self._keeper.load()
                self._say("unproven")
        elif self._run and self._turn.lease.epoch:
            self._announcer.fall_silent()
            self._run.is_to_be_repeated, self._trial.given = True, None
            self._remember(is_open=False, handed_over_at=time.time())
            self._run.kill("has been taken over by another pod, so this one's copy is stale.")

    def _follow_run(self) -> None:
        if not (run := self._run) or run.has_exited.is_set():
            return
        if run.is_to_be_repeated:
            run.stop()
            return
        is_listening, finding = self._memory.is_open or run.is_listening(), self._judge()
        if self._said and self._said[0] == "proving" and self._trial.given and not self._trial.is_proving:
            self._say("unproven")
        if self._memory.is_open or run.has_exited.is_set():
            return
        is_settled = self._patience.is_quiet and is_listening and time.time() - run.listening_since > 1
        if is_listening and (finding or ((run.is_ticking.is_set() or is_settled) and self._ticks_its_world(run))):
            self._remember(is_open=True)
            Path(READY).touch()
            self._announcer.announce(self._turn.lease.epoch, is_open=True)
        elif time.time() - run.began > self._patience.boot_timeout and self._turn.has_fallback():
            run.kill(f"did not start to tick within {self._patience.boot_timeout} s.")

    def _ticks_its_world(self, run: Run) -> bool:
        """An engine that has no world saves at its first tick, and one that cannot tick exits at it."""
        first_tick = 1.5 * self._turn.lease.tick_seconds if self._turn.lease.fallback else 0.1
        if self._trial.is_proving and not run.has_exited.wait(first_tick):
            self._judge()
        return not (run.has_exited.is_set() or self._trial.is_suspect)

    def _judge(self) -> Finding | None:
        run = self._run if self._run and not self._run.has_exited.is_set() else None

        def kill(finding: Finding) -> None:
            if run:
                self._close()
                run.is_to_be_repeated = finding.verdict == "moved"
                run.kill(finding.message)

        finding = self._trial.check(bool(run and self._trial.given and run.is_listening()), kill)
        if finding and (finding.verdict == "restored" or finding.verdict == "shrunk"):
            self._say(finding.verdict, finding.message)
        return finding

    def _hand_over(self) -> None:
        memory, turn = self._memory, self._turn
        if self._run and not memory.is_open and time.time() - memory.began < self._patience.boot_timeout:
            return  # This boot ends first, or the players would wait through one after another.
        if (
            turn.successor == turn.lease.fallback
            and time.time() - memory.began < self._patience.boot_timeout + _ASK_AGAIN_SECONDS
        ):
            turn.successor = ""  # Kubernetes has yet to delete it.
            return
        self._asked_at = self._asked_at or time.monotonic()
        if memory.is_open and time.monotonic() - self._asked_at < RECONNECT_SECONDS and not turn.is_an_engine_on_nats():
            return  # Its final save would fail.
        turn.require_room()
        self._asked_at, tick_seconds = 0, self._stop_engine() if turn.has_successor() else 0
        if not turn.has_successor():
            return  # It has gone meanwhile. If our engine has stopped, it starts again.
        self._remember(handovers=memory.handovers + 1, handed_over_at=time.time())
        self._announcer.fall_silent()
        turn.pass_to(
            turn.successor, fallback=turn.pod if memory.is_open else turn.lease.fallback, tick_seconds=tick_seconds
        )

    def _stop_engine(self) -> float:
        """So that it has run every command that it acknowledged. Returns the length of its tick, if it was open."""
        if not (run := self._run) or run.has_exited.is_set():
            return 0
        run.is_to_be_repeated, tick_seconds = True, 0.0
        if self._memory.is_open:
            tick_seconds, save_seconds = self._pace()
            self._announcer.drain(self._turn.lease.epoch)
            time.sleep(2 * tick_seconds + save_seconds)  # A save is made inside a tick, and holds up the next.
        self._remember(is_open=False)
        run.stop() if tick_seconds else run.stop(seconds=1)
        with suppress(StoreError):
            self._judge()
        self._trial.given = None
        return tick_seconds

    def _pace(self) -> tuple[float, float]:
        """How long a tick and a save may take, by the last save. Before the first, a tick is taken to be 1 s."""
        store, memory, saved = self._keeper.store, self._memory, Snapshot("absent")
        with suppress(StoreError):
            saved = store.stat(self._keeper.snapshot_key())
        ticks, seconds = saved.tick - memory.first_tick, saved.time + 1 - memory.began
        tick_seconds = min(seconds / ticks, 5 if ticks >= 20 else 1) if ticks > 0 and seconds > 0 else 1
        return tick_seconds, min(store.save_seconds + saved.size / 25e6, 2)

    def _give_back(self, reason: str, was_open: bool = False) -> bool:
        """To the pod that handed the world over, if it is still there. What no player has seen is thrown away."""
        with suppress(KeeperError):
            if self._turn.has_fallback():
                if not was_open:
                    self._trial.discard()
                self._trial.given = None
                self._remember(failure=reason)
                self._announcer.fall_silent()
                self._turn.pass_to(self._turn.lease.fallback)
                return True
        return False

    def _close(self) -> None:
        self._remember(is_open=False)
        with suppress(StoreError):
            if self._turn.is_ours:
                self._announcer.announce(self._turn.lease.epoch, is_open=False)

    def _patiently(self, work: Callable[[], T]) -> T:
        deadline = time.monotonic() + _STORE_SECONDS
        while time.monotonic() < deadline:
            with suppress(StoreError):
                return work()
            time.sleep(0.5)
        return work()

    def _remember(self, **changes: object) -> None:
        if (memory := replace(self._memory, **changes)) != self._memory:  # type: ignore[arg-type]
            self._memory = memory
            (draft := _MEMORY.with_suffix(".draft")).write_text(json.dumps(asdict(memory)))
            draft.replace(_MEMORY)

    def _say(self, standing: Standing, message: str = "") -> None:
        """The last of these lines in the log is what a rollout goes by."""
        if self._said != (standing, message):
            self._said = (standing, message)
            print(
                json.dumps({"standing": standing, "layout": self._keeper.journal.layout, "message": message}),
                flush=True,
            )
