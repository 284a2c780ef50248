"""Checkpoints, as their names describe them. The names are defined in scripts/store.sh."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self


@dataclass(frozen=True)
class Checkpoint:
    name: str
    instance: str
    number: int
    tick: int
    time: datetime
    size: int
    """0 for a mark, such as a reset's, which holds no world."""
    kind: str
    image: str
    """The one that saved it, if known."""
    next_image: str

    @classmethod
    def parse(cls, name: str) -> Self:
        instance, number, tick, time, size, kind, image, next_image = name.split(",")
        saved = datetime.fromtimestamp(int(time), UTC)
        return cls(name, instance, int(number), int(tick), saved, int(size), kind, image, next_image)
