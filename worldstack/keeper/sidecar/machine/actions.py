"""All that the machine can ask for."""

import math
from enum import Enum, auto
from typing import Literal, NamedTuple

from worldstack.keeper.checkpoints.decisions import Verdict
from worldstack.keeper.formats.announcements import WorldNews
from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.sidecar.machine.states import Ending, Run, State
from worldstack.keeper.sidecar.machine.tick_rate import TickRate


class Order(NamedTuple):
    """To start.sh. One that has been carried out already does no harm."""

    verb: Literal["start", "make-bucket", "stop", "kill", "pause", "resume", "exit", "wait"]
    number: int = 0
    """The run to start, or the status to exit with."""
    message: str = ""


class MarkReady(NamedTuple):
    pass


class Announce(NamedTuple):
    """Tell the gates that the world is here, and whether to hold its requests."""

    news: WorldNews
    """The network adds which deployment this is."""
    tell_time_from: float = 0
    """When the engine's last tick may begin. From then, the gates are told the time again and again."""


class ProbeApiServer(NamedTuple):
    pass


class AskEngine(NamedTuple):
    """Ask the engine's debug service, if it has one, for its tick rate, or whether a debugger has paused it."""

    about_pause: bool


class Seek(NamedTuple):
    """Read the lease. If it is another pod's, look for signs of that pod."""

    known: Lease
    asks: bool
    announced_address: str = ""


class Acquire(NamedTuple):
    known: Lease
    replacing: Lease | None


class Prepare(NamedTuple):
    lease: Lease
    has_made_bucket: bool


class Look(NamedTuple):
    """Read the lease, and describe the last save."""

    lease: Lease
    run: Run
    may_reclaim: bool


class Renew(NamedTuple):
    """Write the lease again, so that a pod which is about to take it finds it changed."""

    lease: Lease
    even_if_gone: bool


class Need(Enum):
    """What a check asks for. Each has the ones before it."""

    CONTACT = auto()
    """The store answers, and so does an engine that saves over NATS."""
    SAVE = auto()
    """The store has room for a save."""
    HANDOVER = auto()
    """The next pod could start on that save."""


class Check(NamedTuple):
    """Look for an obstacle, and for gates that take requests and do not answer."""

    lease: Lease
    need: Need
    size: int
    heard_gates: frozenset[str]


class Record(NamedTuple):
    """Put a first save's verdict in the journal, and the end of probation, the soak and the pace in the lease."""

    lease: Lease
    run: Run
    verdict: Verdict | None
    has_soaked: bool
    lost_seconds: float = 0
    """To mark, for a doubtful stop."""


class Settle(NamedTuple):
    lease: Lease
    run: Run | None
    ending: Ending
    successor: Peer | None
    is_leaving: bool
    rate: TickRate = TickRate()
    """The measure for the next release. One that has yet to pass its soak gives none."""
    earlier_loss: float = 0
    """The seconds to mark for an earlier run's stop, which this run has not cleared of doubt."""
    old_pod: Peer | None = None
    """The one that stood by during its soak."""


Task = Seek | Acquire | Prepare | Look | Renew | Check | Record | Settle
Action = Order | MarkReady | Announce | ProbeApiServer | AskEngine | Task


class Next(NamedTuple):
    """What one state decides. Its task is left out if another is under way."""

    state: State
    task: Task | None = None
    wake_at: float = math.inf
