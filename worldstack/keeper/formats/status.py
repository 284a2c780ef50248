"""What a keeper says of itself at /status. Rollouts, `worldstack status` and the metrics all go by it."""

import json
from dataclasses import dataclass
from typing import Any

from worldstack.keeper.formats.fields import known_fields

PATH = "/status"


@dataclass(frozen=True)
class KeeperStatus:
    instance: str = ""
    pod: str = ""
    state: str = ""
    """The name of its state, such as `Serving`."""
    holds_lease: bool = False
    is_playing: bool = False
    """Its engine runs the world, though requests may be held for a moment."""
    is_proven: bool = False
    """It serves the world, and its release has passed probation. Nothing else is a finished rollout."""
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

    @property
    def is_waiting(self) -> bool:
        """It does not have the world yet."""
        return self.state == "Waiting"

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_fields(cls, found: dict[str, Any]) -> "KeeperStatus":
        return cls(**known_fields(cls(), found))
