"""All that the machine is told."""

from enum import Enum, auto
from typing import NamedTuple

from worldstack.keeper.checkpoints.moves import Move, Places
from worldstack.keeper.formats.announcements import GateAnswer
from worldstack.keeper.formats.journal import Layout
from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.formats.rehearsal import RehearsedBuild
from worldstack.keeper.formats.snapshot import Snapshot

KILLED = 137
"""The exit status of a process that got SIGKILL."""


class Engine(NamedTuple):
    """The shard's container, and the latest run of the engine in it."""

    container: int = 0
    """How many times it has started."""
    is_container_up: bool = False
    is_ready: bool = False
    is_leaving: bool = False
    run: int = 0
    exit_status: int | None = None
    is_listening: bool = False
    has_begun_loop: bool = False
    """It has logged that, which it does before its first tick."""
    is_shutting_down: bool = False
    """It has logged that, as it does after a panic too. A player's text could say it, so it stops no engine."""
    failed_saves: int = 0
    """Those that it has logged. Each shows that it ticks."""
    was_told_to_stop: bool = False
    is_paused: bool = False
    panic: str = ""
    """The line of the panic that ended it, if it printed one."""

    @property
    def is_running(self) -> bool:
        return bool(self.run) and self.exit_status is None


class Asked(NamedTuple):
    """Another pod wants the world."""

    peer: Peer


class Nudged(NamedTuple):
    """Another pod has passed us the lease."""


class GateCame(NamedTuple):
    gate: str


class GateLeft(NamedTuple):
    gate: str


class Probed(NamedTuple):
    """The result of `ProbeApiServer`."""

    has_answered: bool


class EngineAnswered(NamedTuple):
    """The result of `AskEngine`."""

    tick_seconds: float = 0
    is_paused_by_debugger: bool = False


Message = EngineAnswered | Asked | Nudged | GateAnswer | GateCame | GateLeft | Probed


class Sighted(NamedTuple):
    """The result of `Seek`."""

    lease: Lease | None
    is_foreign: bool = False
    does_holder_answer: bool = False
    is_engine_alive: bool = False
    is_service_open: bool = False
    saved: Snapshot = Snapshot("absent")
    announced_address: str = ""
    """It has no lease, and yet the keeper at this address has announced it."""
    is_gate_silent: bool = False
    """A gate that may know of a holder does not answer."""


class Prepared(NamedTuple):
    lease: Lease
    given: Snapshot
    places: Places
    layout: Layout
    is_first_under_keeper: bool
    lost_seconds: int
    rehearsed: RehearsedBuild = RehearsedBuild()


class Looked(NamedTuple):
    began: float
    lease: Lease
    saved: Snapshot | None
    """None if it could not be read."""
    move: Move | None = None
    places: Places | None = None


class Renewed(NamedTuple):
    lease: Lease | None
    """None if it has gone."""


class Checked(NamedTuple):
    obstacle: str
    unheard_gates: tuple[str, ...] = ()
    """They take players' requests, and have not answered on NATS."""


class Recorded(NamedTuple):
    lease: Lease
    has_verdict: bool
    lost_seconds: int = 0


class Settled(NamedTuple):
    lease: Lease
    lost_seconds: int = 0


class Replaced(NamedTuple):
    """The result of any of a holder's tasks, if the lease turns out to be another pod's."""

    lease: Lease


class Fault(Enum):
    STORE_AWAY = auto()
    BUCKET_MISSING = auto()
    LASTING = auto()


class TaskFailed(NamedTuple):
    fault: Fault
    message: str


Result = Sighted | Prepared | Looked | Renewed | Checked | Recorded | Settled | Replaced | TaskFailed


class Observation(NamedTuple):
    now: float
    engine: Engine
    messages: tuple[Message, ...] = ()
    result: Result | None = None
    is_busy: bool = False
    """A task is under way. There is only ever one."""
