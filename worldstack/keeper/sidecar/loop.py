"""The one loop: observe, step, act. Nothing in it waits for the network, so it is always free to pause the engine."""

import os
import pickle
import select
import time
import traceback
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from worldstack.keeper.formats.paths import SCRATCH, WAKE
from worldstack.keeper.formats.status import KeeperStatus, Sickness
from worldstack.keeper.host import replacing
from worldstack.keeper.reporting.paging import say
from worldstack.keeper.sidecar.debug_service import ask_engine
from worldstack.keeper.sidecar.engine import EngineLink
from worldstack.keeper.sidecar.machine.actions import (
    Action,
    Announce,
    AskEngine,
    MarkReady,
    Order,
    ProbeApiServer,
    Task,
)
from worldstack.keeper.sidecar.machine.describe import describe, is_staying
from worldstack.keeper.sidecar.machine.observations import Fault, Message, Observation, Probed, Result, TaskFailed
from worldstack.keeper.sidecar.machine.states import Left, State
from worldstack.keeper.sidecar.machine.step import after_restart, step
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.sidecar.tasks.perform import perform

_STATE = Path(SCRATCH, "state.pickle")
"""Only this pod's keeper reads it, and a pod's code never changes."""
_CLOCK_SECONDS = 0.1
"""How soon a machine that was frozen finds that out."""
_LAST_SECONDS = 5


class Loop:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._config = context.config
        self._network = context.network
        self._engine = EngineLink()
        self._state = _stored_state()
        self._messages: deque[Message] = deque()
        self._task: Future[Result] | None = None
        self._worker = ThreadPoolExecutor(1)
        self._prober = ThreadPoolExecutor(1)
        self._asker = ThreadPoolExecutor(1)
        self._terminated_at = 0.0
        self._logged = ""
        self._sicknesses: set[Sickness] = set()
        with suppress(FileExistsError):
            os.mkfifo(WAKE)
        self._wake = os.open(WAKE, os.O_RDWR | os.O_NONBLOCK)
        self._network.listen(self._deliver, lambda: is_staying(self._config, self._state), self.status)

    def status(self) -> KeeperStatus:
        return describe(self._config, self._state, time.time())

    def terminate(self) -> None:
        """The kubelet stops the keeper last. If the engine's container was down, this is the first that we hear."""
        self._terminated_at = time.time()
        self._wake_up()

    def run(self) -> None:
        while not self._is_done():
            try:
                wake_at = self._step()
            except Exception:  # noqa: BLE001 A sidecar that exits makes its pod unready.
                traceback.print_exc()
                wake_at = time.time() + 1
            self._sleep_until(wake_at)

    def _is_done(self) -> bool:
        if not self._terminated_at:
            return False
        return isinstance(self._state.phase, Left) or time.time() - self._terminated_at > _LAST_SECONDS

    def _step(self) -> float:
        self._state, actions, wake_at = step(self._config, self._state, self._observe())
        # A full disk must not keep the world from being guarded.
        with suppress(OSError), replacing(_STATE) as file:
            pickle.dump(self._state, file)
        for action in actions:
            self._act(action)
        self._log()
        return wake_at

    def _observe(self) -> Observation:
        result = None
        if self._task and self._task.done():
            result = self._task.result()
            self._task = None
        messages = tuple(self._messages.popleft() for _ in range(len(self._messages)))
        # After the result, so that a save is never newer than what we know of its engine.
        engine = self._engine.observe()
        if self._terminated_at:
            engine = engine._replace(is_leaving=True)
        return Observation(time.time(), engine, messages, result, is_busy=self._task is not None)

    def _act(self, action: Action) -> None:
        if isinstance(action, Order):
            self._engine.send(action)
        elif isinstance(action, MarkReady):
            self._engine.mark_ready()
        elif isinstance(action, Announce):
            self._network.announce(action)
        elif isinstance(action, ProbeApiServer):
            self._prober.submit(lambda: self._deliver(Probed(self._network.reaches_api_server())))
        elif isinstance(action, AskEngine):
            self._asker.submit(lambda: self._deliver(ask_engine(action)))
        else:
            self._task = self._worker.submit(self._perform, action)
            self._task.add_done_callback(lambda _: self._wake_up())

    def _perform(self, task: Task) -> Result:
        try:
            return perform(self._context, task)
        except Exception as error:  # noqa: BLE001 The machine tries again, and its status tells of it.
            traceback.print_exc()
            return TaskFailed(Fault.STORE_AWAY, f"its keeper met an unexpected {type(error).__name__}.")

    def _deliver(self, message: Message) -> None:
        self._messages.append(message)
        self._wake_up()

    def _wake_up(self) -> None:
        with suppress(BlockingIOError):  # Then it is about to wake anyway.
            os.write(self._wake, b"\n")

    def _sleep_until(self, wake_at: float) -> None:
        began = time.time()
        now = began
        while began <= now < wake_at:  # A clock that is set back ends the sleep too.
            has_news, _, _ = select.select([self._wake], [], [], min(wake_at - now, _CLOCK_SECONDS))
            if has_news:
                break
            now = time.time()
        with suppress(BlockingIOError):
            os.read(self._wake, 1 << 16)

    def _log(self) -> None:
        status = self.status()
        reason = status.obstacle or status.failure
        news = f"{status.state} {reason[:20]}"  # The rest of a reason may count seconds, which is no news.
        if news != self._logged:
            self._logged = news
            say(f"{status.state}: {reason}" if reason else status.state)
        for sickness, trouble in status.sicknesses.items():
            if sickness not in self._sicknesses:
                say(f"{status.instance} {trouble}")
        self._sicknesses = set(status.sicknesses)


def _stored_state() -> State:
    """A power cut may have left the file short. The lease then shows that a run did not settle, and that is marked."""
    try:
        return after_restart(pickle.loads(_STATE.read_bytes()), time.time())
    except (FileNotFoundError, EOFError, pickle.UnpicklingError):
        return State()
