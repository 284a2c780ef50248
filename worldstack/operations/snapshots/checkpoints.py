"""Checkpoints as people see them, and choosing one by its number or by a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from worldstack.errors import WorldstackError
from worldstack.keeper.formats.journal import COPIES, Checkpoint
from worldstack.operations.keeper_client import StoredWorld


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

    def is_good_copy_by(self, time: datetime) -> bool:
        """Whether it was taken at or before that time, of a world that really ran."""
        return self.kind in COPIES and self.time <= time


def list_checkpoints(worlds: Mapping[str, StoredWorld]) -> list[ListedCheckpoint]:
    """List each instance's from oldest to newest."""
    return [_listed(name, each) for name, world in worlds.items() for each in world.journal.checkpoints]


def choose_checkpoint(checkpoints: Sequence[ListedCheckpoint], instance: str, to: int | datetime) -> ListedCheckpoint:
    """Find an instance's checkpoint by its number, or its last good one at or before a time."""
    own = [each for each in checkpoints if each.instance == instance and each.size]
    if isinstance(to, int):
        fitting = [each for each in own if each.number == to]
        wanted = f"number {to}"
    else:
        fitting = [each for each in own if each.is_good_copy_by(to)]
        wanted = f"from {to:%Y-%m-%d %H:%M:%S %Z} or before"
    if not fitting:
        raise WorldstackError(
            f"{instance} has no checkpoint {wanted} that holds a world. "
            "`worldstack snapshot list` shows the checkpoints, and those that hold a world have a size."
        )
    return fitting[-1]


def parse_target(text: str) -> int | datetime:
    """Read a checkpoint's number, or a time with its zone."""
    return int(text) if text.isdecimal() else parse_time(text)


def parse_time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise WorldstackError(
            f'"{text}" is neither a checkpoint\'s number nor a time such as 2026-03-01T14:30Z.'
        ) from None
    if not time.tzinfo:
        raise WorldstackError(f'"{text}" has no time zone. Add Z for UTC, or an offset such as +02:00.')
    return time


def _listed(instance: str, checkpoint: Checkpoint) -> ListedCheckpoint:
    return ListedCheckpoint(
        instance=instance,
        number=checkpoint.number,
        tick=checkpoint.tick if checkpoint.size else 0,
        time=datetime.fromtimestamp(checkpoint.time, UTC),
        size=checkpoint.size,
        kind=checkpoint.kind,
        image=checkpoint.image,
        format=checkpoint.format,
        lost_seconds=checkpoint.lost_seconds,
    )
