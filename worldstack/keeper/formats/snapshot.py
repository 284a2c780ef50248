"""World Engine's snapshot, as far as it can be read without the game.

In every generation it is protobuf: field 1 the tick, left out when 0, field 2 the time, 3 the world and 4 the format.
"""

from dataclasses import dataclass
from typing import Literal

EDGE = 64
"""Bytes at each end of a snapshot that are enough to describe it."""

State = Literal["good", "wiped", "absent", "cut", "foreign", "unreadable"]

_TICK, _TIME, _WORLD, _FORMAT = 0x08, 0x12, 0x1A, 0x20
_SECONDS, _NANOSECONDS = 0x08, 0x10


@dataclass(frozen=True)
class Snapshot:
    state: State
    tick: int = 0
    time: int = 0
    """When it was saved, in seconds since 1970."""
    size: int = 0
    world_size: int = 0
    format: int = 0
    revision: str = ""
    """The store's name for this very save."""
    sha256: str = ""
    """Known only if all of it was read."""
    stamp: float = 0
    """`time`, with its fraction. For a periodic save it is when that tick began, before it took its commands."""


def describe(head: bytes, tail: bytes, size: int, revision: str = "", sha256: str = "") -> Snapshot:
    """From the first and last `EDGE` bytes. One at tick 0 is `wiped`: v0.16 saves that whenever a boot fails."""
    state: State = "foreign"
    tick = time = nanoseconds = world_size = version = 0
    try:
        tick, at = _varint(head, 1) if head[0] == _TICK else (0, 0)
        if head[at] == _TIME and head[at + 2] == _SECONDS:
            time, after_seconds = _varint(head, at + 3)
            at += 2 + head[at + 1]
            if after_seconds < at and head[after_seconds] == _NANOSECONDS:
                nanoseconds = _varint(head, after_seconds + 1)[0]
            if head[at] == _WORLD:
                world_size, at = _varint(head, at + 1)
                after_world = size - at - world_size
                # Fields that a later engine adds would put the format out of our sight, and leave the snapshot whole.
                if 2 <= after_world <= len(tail) and tail[-after_world] == _FORMAT:
                    version = _varint(tail, len(tail) - after_world + 1)[0]
                state = "cut" if after_world < 2 else "good" if tick else "wiped"
    except IndexError:
        state = "cut"
    return Snapshot(state, tick, time, size, world_size, version, revision, sha256, time + nanoseconds / 1e9)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where the next field starts."""
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1
