"""The one judge of a stored world. Boots, the CronJob, backups and `worldstack status` all ask it."""

from enum import Enum, auto
from typing import NamedTuple

from worldstack.keeper.formats.journal import COPIES, Checkpoint, Journal
from worldstack.keeper.formats.snapshot import Snapshot


class Condition(Enum):
    NEW = auto()
    """It has saved nothing, or nothing since it was reset."""
    GOOD = auto()
    UNPROVEN = auto()
    """Its snapshot is whole, but the engine that has it may yet be sent back."""
    SHRUNK = auto()
    """It came up much smaller than it was."""
    WENT_BACK = auto()
    """Its tick is lower than that of a copy."""
    REJECTED = auto()
    """Its snapshot is not the world, however whole it is. The next boot puts the last good copy back."""
    LOST = auto()
    """Its snapshot is wiped, cut short or gone. The next boot puts the last good copy back."""
    FOREIGN = auto()
    UNREADABLE = auto()
    RUINED = auto()
    """Neither its snapshot nor any copy is whole."""

    @property
    def is_whole(self) -> bool:
        return self in (Condition.GOOD, Condition.UNPROVEN, Condition.SHRUNK, Condition.WENT_BACK)


class Health(NamedTuple):
    condition: Condition
    best_copy: Checkpoint | None
    """The one that a person would restore."""


def assess(journal: Journal, found: Snapshot) -> Health:
    copies: list[Checkpoint] = []
    before_shrinking = None
    for each in journal.since_fresh_start:
        if each.kind == "restored":  # A restore gives up the copies before it, however far they had got.
            copies = []
        if each.kind in COPIES:
            copies.append(each)
        if each.kind == "shrunk" and copies:
            before_shrinking = copies[-1]
        elif each.kind not in ("scheduled", "recent"):  # Any later start accepts the smaller world.
            before_shrinking = None
    best = before_shrinking or max(copies, key=lambda each: each.tick, default=None)
    condition = _condition(journal, found)
    if condition is Condition.GOOD and before_shrinking:
        condition = Condition.SHRUNK
    elif condition is Condition.GOOD and best and found.tick < best.tick:
        condition = Condition.WENT_BACK
    return Health(condition, best)


def _condition(journal: Journal, found: Snapshot) -> Condition:
    good = journal.last_good
    if journal.is_replacing:
        return Condition.REJECTED
    if found.state == "good" and journal.is_unproven and good:
        return Condition.REJECTED if found.tick < good.tick else Condition.UNPROVEN
    if found.state == "good":
        return Condition.GOOD
    if found.state == "foreign":
        return Condition.FOREIGN
    if found.state == "unreadable":
        return Condition.UNREADABLE
    if good:
        return Condition.LOST
    if found.state == "cut" or any(each.kind == "damaged" for each in journal.since_fresh_start):
        return Condition.RUINED
    return Condition.NEW


def unsaved_seconds(journal: Journal, found: Snapshot, now: int) -> int:
    """Since its last save, or since it began if it has made none."""
    return now - (found.time or max((each.time for each in journal.checkpoints), default=0))


def describe_loss(seconds: int) -> str:
    return f"lost up to {seconds:,} s of play" if seconds else "lost play"
