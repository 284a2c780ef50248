"""What the keeper that has a world tells the gates, and what each gate answers. Release 0.2.0 sends fewer fields."""

from dataclasses import dataclass
from enum import StrEnum

from worldstack.keeper.formats.fields import FromFields
from worldstack.keeper.formats.subjects import SILENCE_SECONDS

REPLY_SECONDS = 0.05
"""A command that still waits for its reply this far into a hold has been queued, and the reply may never come."""


class EngineStage(StrEnum):
    PREPARING = "preparing"
    """No engine runs, and one is about to."""
    MAKING_BUCKET = "making its bucket"
    """That engine listens for a moment, and never ticks."""
    STARTING = "starting"
    RUNNING = "running"
    ENDED = "ended"


@dataclass(frozen=True)
class WorldNews(FromFields):
    instance: str = ""
    address: str = ""
    deployment: str = ""
    epoch: int = 0
    at: float = 0.0
    """On the keeper's clock, which is its engine's too."""
    is_open: bool = False
    is_stalled: bool = False
    """Its commands are to be held, though it is open."""
    has_crashed: bool = False
    engine: str = EngineStage.RUNNING.value
    is_last_tick_known: bool = False
    last_tick_from: float = 0.0
    last_tick_until: float = 0.0
    """An engine that has ended took its last commands between these two times."""
    is_replaced: bool = False
    """A restore or a reset has brought the world that is starting."""
    is_asleep: bool = False
    idle_seconds: float = 0.0
    """Since any gate last saw it used, or since its engine began."""
    was_used: bool = False
    """Since its pod began."""

    def replaces(self, epoch: int, silent_seconds: float) -> bool:
        """Whether to believe it, after news of that epoch. A pod that has lost the lease may not know that yet."""
        return self.epoch >= epoch or silent_seconds > SILENCE_SECONDS


@dataclass(frozen=True)
class GateAnswer(FromFields):
    gate: str = ""
    at: float = 0.0
    """That of the news which it answers."""
    is_drained: bool = False
    hold_seconds: int = 30
    open_streams: int = 0
    has_shard_commands: bool = False
    """Other shards have sent this world commands."""
    idle_seconds: float = -1.0
    """Since it last saw the world used, or -1 if it never has."""
    may_sleep: bool = False
