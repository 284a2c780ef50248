"""What a keeper says of itself at /status. Rollouts, `worldstack status` and the metrics all go by it."""

import json
from dataclasses import dataclass
from enum import StrEnum

from worldstack.keeper.formats.fields import FromFields

PATH = "/status"


class Sickness(StrEnum):
    NOT_SAVING = "not saving"
    SLOW = "slow"
    """A stalled world too, since nothing tells the two apart until its next save."""
    CRASHED = "crashed"


@dataclass(frozen=True)
class KeeperStatus(FromFields):
    instance: str = ""
    pod: str = ""
    state: str = ""
    """The name of its state, such as `Serving`."""
    holds_lease: bool = False
    is_playing: bool = False
    """Its engine runs the world, though requests may be held for a moment."""
    is_proven: bool = False
    """It serves the world, and its release has passed probation and its soak. Nothing else is a finished rollout."""
    obstacle: str = ""
    """Why it does not start, pass probation, or hand the world to the pod that asks for it."""
    is_stuck: bool = False
    """The obstacle has lasted too long to be a passing fault."""
    is_asked_for: bool = False
    """Another pod waits for its world."""
    failure: str = ""
    """What was wrong with its release."""
    has_given_back: bool = False
    lost_seconds: int = 0
    """The most play that bringing its release in has lost."""
    seconds_since_loss: float = 0.0
    unsaved_seconds: int = 0
    """Since its last save."""
    overdue_seconds: float = 0.0
    """For how long its next save has been later than a healthy world's."""
    layout: str = ""
    is_falling_asleep: bool = False
    """It has stopped its engine for that, or is stopping it."""
    woke_at: int = 0

    tick_rate: float = 0.0
    """Ticks a second of late, or 0 if it is stalled. Like the next, it is also 0 while it is not known."""
    wanted_tick_rate: float = 0.0
    players: int = -1
    """The event streams that are open at the gates, or -1 if no gate has said."""
    world_bytes: int = 0
    save_ticks: int = 0
    """Ticks between saves, as measured, or 0."""
    overrides_save_rate: bool = False
    """The game's code has set that, and not `snapshots.rate`."""
    crashes: int = 0
    """Of engines in this pod."""
    restarts_in_place: int = 0
    """The crashes after which the container did not restart, and which Kubernetes therefore has not counted."""
    last_crash: str = ""
    """How the last one ended. It may quote what a player typed."""
    seconds_since_crash: float = 0.0

    # Each of these three follows the instance's name in a sentence, and is empty unless the world is sick in that way.
    save_trouble: str = ""
    tick_trouble: str = ""
    crash_trouble: str = ""
    is_stalled: bool = False
    looks_well: bool = False
    """Its latest save shows that it keeps its pace. The mere lack of trouble may be a lack of news."""

    is_soaking: bool = False
    soak_seconds_left: int = 0
    has_failed_soak: bool = False
    """`failure` then says why."""
    is_going_back: bool = False
    """It has yet to hand the world back to the old pod."""

    @property
    def sicknesses(self) -> dict[Sickness, str]:
        """The worst comes first."""
        troubles = {
            Sickness.NOT_SAVING: self.save_trouble,
            Sickness.SLOW: self.tick_trouble,
            Sickness.CRASHED: self.crash_trouble,
        }
        return {sickness: trouble for sickness, trouble in troubles.items() if trouble}

    @property
    def is_waiting(self) -> bool:
        """It does not have the world yet."""
        return self.state == "Waiting"

    def to_json(self) -> str:
        return json.dumps(vars(self))
