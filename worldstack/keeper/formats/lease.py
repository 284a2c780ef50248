"""Which pod may run a world. It is kept beside the world, so it also stops another stack or cluster.

A lease is not renewed, so a holder that cannot reach the store loses nothing. Release 0.2.0 reads and writes only the
first five fields.
"""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from worldstack.keeper.formats.fields import known_fields


class Peer(NamedTuple):
    """A pod's keeper, and where it answers."""

    pod: str
    """Its UID."""
    prefix: str = ""
    """The start of its NATS subjects. If it is not known, it is taken to be the same as ours."""


@dataclass(frozen=True)
class Lease:
    epoch: int = 0
    """Rises whenever it changes hands."""
    holder: str = ""
    """A pod's UID, or nothing if it is free."""
    deployment: str = ""
    """The holder's namespace and cluster."""
    fallback: str = ""
    """The pod that handed the world over, and would take it back."""
    tick_seconds: float = 0.0

    save_ticks: int = 0
    """Ticks between saves. Like `tick_seconds`, it is as last measured, or 0."""
    configured_save_ticks: int = 0
    """`snapshots.rate` when that was measured. The game's code may override it."""
    measured_release: str = ""
    """The pod template on which that was measured."""
    wanted_tick_seconds: float = 0.0
    """How long a tick should have taken in the last pod that ended a run, or 0."""
    slowness: float = 0.0
    """How many times as long as that one took there, or 0."""
    soaked: str = ""
    """The last few builds that have passed their soak, between spaces."""
    world: str = ""
    """An ID that is made with the first lease, and sorts by age. Another one shows that the store was lost."""
    prefix: str = ""
    fallback_prefix: str = ""
    address: str = ""
    """The IP address of the pod that is `running`."""
    release: str = ""
    """The pod template that last passed probation."""
    running: str = ""
    """The pod whose engine may have acknowledged commands that are not saved. Whoever finds another's marks a loss."""
    is_on_probation: bool = False
    request: str = ""
    """The restore or reset that this boot carries out. It is undone if the world goes back."""
    tick: int = 0
    revision: str = ""
    """With `tick`, the save at which the last engine stopped."""
    lost_seconds: int = 0
    """What that stop may have lost."""
    woke_at: int = 0
    """When a pod last found it free. A world that had slept made no save until then."""

    @property
    def world_began(self) -> int:
        """The time in the world's ID, or 0 if it has none yet."""
        return int(self.world.partition("-")[0] or 0)

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    @lru_cache(maxsize=8)  # It is read far more often than it changes.
    def from_json(cls, text: bytes) -> "Lease | None":
        """None if it is damaged."""
        try:
            found = json.loads(text)
            return cls(**known_fields(_A_LEASE, found)) if "holder" in found else None
        except (ValueError, TypeError):
            return None


_A_LEASE = Lease()
