"""Checkpoints as people see them, and choosing one by its number or by a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from worldstack.errors import WorldstackError
from worldstack.keeper.formats.journal import COPIES, Checkpoint

if TYPE_CHECKING:
    from worldstack.operations.keepers import Stored


@dataclass(frozen=True)
class ListedCheckpoint:
    instance: str
    number: int
    tick: int
    time: datetime
    size: int
    """0 for a mark, such as a reset's, which holds no world."""
    kind: str
    image: str
    """The one that saved it, if known."""
    format: int
    """The engine's version of its snapshots, if known."""
    lost_seconds: int = 0
    """For a `rewound` mark: the most play that was lost, if known."""


def listed(stored: Mapping[str, "Stored"]) -> list[ListedCheckpoint]:
    """Each instance's from oldest to newest."""
    return [_listed(name, it) for name, each in stored.items() for it in each.journal.checkpoints]


def _listed(instance: str, it: Checkpoint) -> ListedCheckpoint:
    time, tick = datetime.fromtimestamp(it.time, UTC), it.tick if it.size else 0
    return ListedCheckpoint(instance, it.number, tick, time, it.size, it.kind, it.image, it.format, it.lost_seconds)


def choose(checkpoints: Sequence[ListedCheckpoint], instance: str, to: int | datetime) -> ListedCheckpoint:
    """An instance's checkpoint by its number, or its last good one at or before a time."""
    own = [each for each in checkpoints if each.instance == instance and each.size]
    fitting = [
        each for each in own if (each.number == to if isinstance(to, int) else each.time <= to and each.kind in COPIES)
    ]
    if not fitting:
        wanted = f"number {to}" if isinstance(to, int) else f"from {to:%Y-%m-%d %H:%M:%S %Z} or before"
        raise WorldstackError(
            f"{instance} has no checkpoint {wanted} that holds a world. In `worldstack snapshot list`, "
            "those that do have a size. `worldstack restart` takes one now."
        )
    return fitting[-1]


def parse_target(text: str) -> int | datetime:
    if text.isdecimal():
        return int(text)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise WorldstackError(
            f'"{text}" is neither a checkpoint\'s number nor a time such as 2026-03-01T14:30Z.'
        ) from None
    if not time.tzinfo:
        raise WorldstackError(f'"{text}" has no time zone. Add Z for UTC, or an offset such as +02:00.')
    return time
