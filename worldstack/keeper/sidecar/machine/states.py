"""The keeper's states, and what it remembers across them. docs/keeper.md draws them."""

from enum import Enum, auto
from typing import NamedTuple

from worldstack.keeper.checkpoints.decisions import Verdict
from worldstack.keeper.checkpoints.moves import Move, Places
from worldstack.keeper.formats.announcements import WorldNews
from worldstack.keeper.formats.journal import Layout
from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.sidecar.machine.pace import Pace
from worldstack.keeper.sidecar.machine.tick_rate import TickRate


class Obstacle(NamedTuple):
    what: str
    since: float
    """Since when there has been this one or another, without a break."""

    @staticmethod
    def after(last: "Obstacle | None", what: str, now: float) -> "Obstacle":
        return Obstacle(what, last.since if last else now)


class Watch(NamedTuple):
    """What a pod without the lease has seen of whoever has it."""

    last_seen: object = None
    """The lease, and the revision of the save."""
    silent_since: float = 0
    has_heard_lone_engine: bool = False
    """One that has no lease, as the official chart's."""
    announced_address: str = ""
    """Where a gate last heard of a world that has no lease. That gate may have been replaced since."""
    look_at: float = 0
    could_start: bool = False
    """At the last look, the engine's container was up. It starts after the keeper."""
    obstacle: Obstacle | None = None


class Waiting(NamedTuple):
    """A new pod, or one whose engine has ended. It asks the holder for the world."""

    watch: Watch = Watch()


class Standby(NamedTuple):
    """Another pod has taken over. This one never asks, and stays ready, so Kubernetes chooses which of the two goes."""

    watch: Watch = Watch()


class Failed(NamedTuple):
    """It has given the world back, and runs it again only if no one else will."""

    watch: Watch = Watch()


class Preparing(NamedTuple):
    """It has the lease, and puts the right world where the engine will look."""

    since: float
    has_made_bucket: bool = False
    retry_at: float = 0


class MakingBucket(NamedTuple):
    """The engine runs once, and fails, since only it may make its bucket."""

    number: int


class Booting(NamedTuple):
    listening_since: float = 0
    ticking_since: float = 0
    wiped_since: float = 0


class Probation(NamedTuple):
    """A new release serves players, until a periodic save shows that it ticks. The old pod stays."""

    obstacle: Obstacle | None = None
    check_at: float = 0


class Attempt(NamedTuple):
    """The tries at one request for the world."""

    checked_at: float = 0
    """When the store last passed its checks, or 0 if it has to be checked."""
    retry_at: float = 0
    misses: int = 0
    """Holds that began too late for their save."""
    obstacle: Obstacle | None = None

    def blocked(self, what: str, now: float) -> "Attempt":
        return self._replace(checked_at=0, obstacle=Obstacle.after(self.obstacle, what, now))


class Serving(NamedTuple):
    attempt: Attempt = Attempt()


class Purpose(Enum):
    HANDOVER = auto()
    """Another pod has asked. If anything is wrong, the world plays on here."""
    SLEEP = auto()
    """Nobody uses the world. As for a handover, it plays on if anything is wrong."""
    LEAVING = auto()
    """The pod is being deleted, so the engine stops whatever is wrong."""
    TEST = auto()
    """A release on probation has not saved. A stop tells a hang from a game that now saves less often."""


class Draining(NamedTuple):
    """The gate holds new requests, until a save has all those that the engine acknowledged."""

    purpose: Purpose
    since: float
    until: float
    attempt: Attempt = Attempt()
    drained_at: float = 0


class Stopping(NamedTuple):
    """The engine makes its final save."""

    purpose: Purpose
    since: float
    """When it is told to. That may be a tick after this state has begun."""
    drained_at: float
    """0 if requests may still have reached it."""
    is_saved: bool
    """A periodic save already has every command that players sent."""
    ended_at: float = 0


class Outcome(Enum):
    """What becomes of the saves of a run that has ended."""

    KEPT = auto()
    PASSED = auto()
    """They are kept, and the final one shows that a release which was stopped as a test does tick."""
    REJECTED = auto()
    """The world goes back to what the run was given."""


class LastTick(NamedTuple):
    """Between which times an engine took the last commands that it ran."""

    earliest: float
    latest: float


class Ending(NamedTuple):
    """How a run of the engine ended."""

    at: float
    purpose: Purpose | None = None
    """Why the keeper stopped it, if it did."""
    outcome: Outcome | Move = Outcome.KEPT
    """A Move says that this engine saves under another name. The world goes there as it was given, for the next run."""
    failure: str = ""
    has_lost_play: bool = False
    held_since: float = 0
    """If the gates held its requests to the end, it acknowledged none after this."""
    exit_status: int = 1
    has_crashed: bool = False
    was_asleep: bool = False
    last_tick: LastTick | None = None
    """If its final save shows that."""

    @property
    def is_undone(self) -> bool:
        """Whether the next run starts from what this one was given."""
        return self.outcome is Outcome.REJECTED or isinstance(self.outcome, Move)


class Settling(NamedTuple):
    """The engine is ended. Then the journal is told how, and the lease goes to whoever runs the world next."""

    ending: Ending
    retry_at: float = 0


class Asleep(NamedTuple):
    """The engine has saved and stopped. A gate takes the pod away, unless the world is wanted first."""


class Paused(NamedTuple):
    """Its node may have been given up for lost, so its engine is frozen until it knows that it has the lease."""

    before: "Booting | Probation | Serving | Stopping"
    since: float
    away_since: float
    lease_gone_since: float = 0


class Exiting(NamedTuple):
    """The engine's container exits, so that Kubernetes shows the failure and slows the retries."""

    container: int
    status: int
    message: str


class Left(NamedTuple):
    """The pod is being deleted, and has nothing more to do."""


Phase = (
    Waiting
    | Standby
    | Failed
    | Preparing
    | MakingBucket
    | Booting
    | Probation
    | Serving
    | Draining
    | Stopping
    | Settling
    | Asleep
    | Paused
    | Exiting
    | Left
)


class Run(NamedTuple):
    """One life of the engine's process."""

    number: int
    began: float
    given: Snapshot
    layout: Layout
    places: Places
    """Where else an engine may save, as that was before this one started."""
    is_first_under_keeper: bool
    pace: Pace
    saved: Snapshot
    saved_seen_at: float = 0
    first_save_seen_at: float = 0
    failed_saves: int = 0
    failed_save_at: float = 0
    failed_saves_at_last_save: int = 0
    has_logged_loop: bool = False
    opened_at: float = 0
    is_exposed: bool = False
    """A gate that had lost this keeper may have sent the engine requests before it was opened."""
    shutdown_seen_at: float = 0
    """When it logged that it was shutting down."""
    closed_at: float = 0
    """When its port was found closed, though nobody had told it to stop."""
    verdict: Verdict | None = None
    """What its first save showed."""
    is_recorded: bool = False
    """The journal has that verdict."""
    is_adopted: bool = False
    """It runs a world that it found under another name, and not `given`."""
    asked_at: float = 0
    """When its debug service was last asked something."""
    excused_at: float = 0
    """When there was last a reason, other than a stall, for no save to be seen."""
    is_on_probation: bool = False
    """It is a new release, and has yet to pass probation. The lease says so for a little longer."""

    @property
    def played_since(self) -> float:
        """When it may first have acknowledged a command, or 0."""
        return self.began if self.is_exposed else self.opened_at


class Request(NamedTuple):
    """Another pod's request for the world."""

    peer: Peer
    since: float
    heard_at: float


class Gate(NamedTuple):
    heard_at: float = 0
    held_at: float = 0
    """When the last announcement that it has answered was sent."""
    is_drained: bool = False
    hold_seconds: int = 0
    """After which it fails a request that it holds."""
    holding_since: float = 0
    """When it first answered in this hold."""
    open_streams: int = 0
    has_shard_commands: bool = False
    may_sleep: bool = False


UNKNOWN_GATE = ""
"""Until a gate has answered or a check has looked, there may be one that is silent."""


class Contact(NamedTuple):
    """How this pod is in touch with the store and the API server."""

    at: float = 0
    """When the store or the API server last answered."""
    troubled_at: float = 0
    """When the store last failed, or the engine was last paused."""
    store_error: str = ""
    probed_at: float = 0
    has_heard_api_server: bool = False
    silent_probes: int = 0


class Announcement(NamedTuple):
    at: float = 0
    news: WorldNews = WorldNews()
    last_open_at: float = 0
    tell_time_from: float = 0


class Crashes(NamedTuple):
    """Those of this pod's engines."""

    total: int = 0
    recent: tuple[float, ...] = ()
    """The times of the last one, and of those shortly before it."""
    cause: str = ""
    """Of the last one."""
    short_runs: int = 0
    """How many runs in a row have crashed soon after they began."""
    restarts_in_place: int = 0


class DoubtfulStop(NamedTuple):
    """An engine that was stopped as a test was in the middle of a tick. Its next run shows whether that lost play.

    If all of its ticks are that long, it ran its queue while the gate held requests. If not, it had stalled.
    """

    mean_tick: float
    lost_seconds: float
    """If it had."""
    had_stalled: bool = False


class Soak(NamedTuple):
    """A new release is watched for a while after its probation. Its world is kept, whatever becomes of the release."""

    seconds: int
    old_pod: Peer | None
    """The one that would take the world back, until that has been tried. It stays while this pod is not ready."""
    earlier_slowness: float
    """That of the release before, or 0 if its keeper did not say."""
    earlier_tick_seconds: float
    is_resumed: bool = False
    """Another keeper began it, so this one has had no probation in which to measure the tick rate."""
    since: float = 0
    """When its probation ended."""
    fault: str = ""


class State(NamedTuple):
    phase: Phase = Waiting()
    lease: Lease = Lease()
    """As last seen."""
    run: Run | None = None
    request: Request | None = None
    gates: tuple[tuple[str, Gate], ...] = ((UNKNOWN_GATE, Gate()),)
    """By address."""
    contact: Contact = Contact()
    announced: Announcement = Announcement()
    stepped_at: float = 0
    looked_at: float = 0
    """When the last look at the store that has ended began."""
    acquired_at: float = 0
    promoted_at: float = 0
    leaving_since: float = 0
    used_at: float = 0
    """When a gate last saw a request, a stream or another shard's command for the world."""
    failure: str = ""
    """What was wrong with this pod's release."""
    lost_seconds: int = 0
    """The most play that bringing this pod's release in has lost."""
    lost_at: float = 0
    rate: TickRate = TickRate()
    crashes: Crashes = Crashes()
    doubtful_stop: DoubtfulStop | None = None
    """Until it has been cleared, or marked as a loss."""
    soak: Soak | None = None
    """Until it has been passed."""
    has_soaked: bool = False
    """It has been passed, or this pod needs none."""
    last_layout: Layout | None = None
    """That of the latest run, even once it has ended. Only the status shows it."""
