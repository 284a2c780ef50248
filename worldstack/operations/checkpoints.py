"""Choosing a checkpoint by its number or by a time."""

from collections.abc import Sequence
from datetime import datetime

from worldstack.errors import WorldstackError
from worldstack.keeper.checkpoints import Checkpoint


def choose(checkpoints: Sequence[Checkpoint], instance: str, to: int | datetime) -> Checkpoint:
    """An instance's checkpoint by its number, or its last at or before a time."""
    own = [each for each in checkpoints if each.instance == instance and each.size]
    fitting = [each for each in own if (each.number == to if isinstance(to, int) else each.time <= to)]
    if not fitting:
        wanted = f"number {to}" if isinstance(to, int) else f"from {to:%Y-%m-%d %H:%M:%S %Z} or before"
        raise WorldstackError(
            f"{instance} has no checkpoint {wanted} that holds a world. In `worldstack snapshot list`, "
            "those that do have a size. `worldstack restart` takes one now."
        )
    if isinstance(to, int) and len(fitting) > 1:
        times = ", ".join(f"{each.time:%Y-%m-%dT%H:%M:%SZ}" for each in fitting)
        raise WorldstackError(f"{instance} has {len(fitting)} checkpoints numbered {to}. Give the time of one: {times}")
    return fitting[-1]


def target_of(checkpoint: Checkpoint, checkpoints: Sequence[Checkpoint]) -> str:
    """What `--to` takes to choose this one. Release 0.1.0 could give one number to several."""
    namesakes = [
        each for each in checkpoints if (each.instance, each.number) == (checkpoint.instance, checkpoint.number)
    ]
    return str(checkpoint.number) if len(namesakes) == 1 else f"{checkpoint.time:%Y-%m-%dT%H:%M:%SZ}"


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
