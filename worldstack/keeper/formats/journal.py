"""An instance's journal: its checkpoints, and what is asked of its next boot.

It is one JSON document, replaced only if no one else has replaced it since it was read. So every change is atomic.
The keeper of release 0.2.0 refuses a field that it does not know, and may have to take a world back. So none is added.
"""

import json
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from worldstack.keeper.formats.fields import known_fields

VERSION = 1

Layout = Literal["organization", "project"]
"""What the name of an engine's snapshot starts with. The newest engine leaves the organization out."""
LAYOUTS: tuple[Layout, ...] = ("organization", "project")

COPIES = ("boot", "deploy", "scheduled", "recent", "replaced", "restored")
"""The kinds of checkpoint that a world may come back from by itself. Those of other kinds are only kept."""
FRESH_STARTS = ("new", "reset")
ALARMS = ("rewound", "shrunk", "unrestored")
"""Marks that a person should know of. Like the fresh starts, they hold no world."""
_BREAKS = (*ALARMS, "reset", "restored")
_HOUR = 3600
_DAY = 24 * _HOUR


class KeeperError(Exception):
    """Its message is for a person, and holds no secret."""


class DamagedJournalError(KeeperError):
    def __init__(self) -> None:
        super().__init__("its journal is damaged, or is not one that worldstack wrote.")


@dataclass(frozen=True)
class Checkpoint:
    kind: str
    time: int
    number: int = 0
    tick: int = 0
    """A mark has none. A `rewound` one keeps `lost_seconds` here."""
    size: int = 0
    """0 for a mark, which holds no world."""
    format: int = 0
    image: str = ""
    """The one that saved it, if known."""
    file: str = ""
    """Where its bytes are. Checkpoints of the same bytes may share a file."""
    sha256: str = ""
    request: str = ""
    """The ID of the request that it carried out."""

    @property
    def lost_seconds(self) -> int:
        """The most play that a `rewound` mark stands for. 0 if that is not known."""
        return self.tick if self.kind == "rewound" else 0


@dataclass(frozen=True)
class Request:
    outcome: Checkpoint
    """The `restored` or `reset` checkpoint to add."""
    for_image: str = ""
    """If given, it waits for a boot of this image."""
    may_discard: bool = False


@dataclass(frozen=True)
class Journal:
    checkpoints: tuple[Checkpoint, ...] = ()
    request: Request | None = None
    image: str = ""
    """The one that last ran the world."""
    layout: Layout = "organization"
    """Where the world is now."""
    layouts: dict[str, Layout] = field(default_factory=dict)
    """Where the last few images kept it."""
    is_replacing: bool = False
    """The engine's snapshot is not the world, until it has been made the same as `last_good`."""
    is_unproven: bool = False
    """An engine has been given `last_good`, and no save has shown yet that it restored it."""
    has_booted: bool = False
    """A keeper has started the instance."""

    @property
    def since_fresh_start(self) -> tuple[Checkpoint, ...]:
        starts = [index for index, each in enumerate(self.checkpoints) if each.kind in FRESH_STARTS]
        return self.checkpoints[max(starts, default=0) :]

    @property
    def last_good(self) -> Checkpoint | None:
        return next((each for each in reversed(self.since_fresh_start) if each.kind in COPIES), None)

    @property
    def has_history(self) -> bool:
        """An alarm alone is none. A keeper that outlives its store marks its loss in an empty journal."""
        return any(each.kind not in ALARMS for each in self.checkpoints)

    @property
    def last_loss(self) -> Checkpoint | None:
        return next((each for each in reversed(self.checkpoints) if each.kind == "rewound"), None)

    @property
    def files(self) -> set[str]:
        names = {each.file for each in self.checkpoints}
        if self.request:
            names.add(self.request.outcome.file)
        return names - {""}

    def adding(self, checkpoint: Checkpoint) -> "Journal":
        """Numbers are unique and rise, since the newest checkpoint is never pruned."""
        last_number = self.checkpoints[-1].number if self.checkpoints else 0
        number = max(checkpoint.number, last_number + 1)
        return replace(self, checkpoints=(*self.checkpoints, replace(checkpoint, number=number)))

    def pruned(self, keep: int) -> "Journal":
        """With `keep` of each kind, so that a crash loop's boots push out only each other.

        The last copy from before a break in the world's history stays as long as the checkpoint that tells of it.
        """
        scheduled = _spread_over_time([each for each in self.checkpoints if each.kind == "scheduled"], keep)
        seen: Counter[str] = Counter()
        kept = []
        spares_next_copy = False
        for each in reversed(self.checkpoints):
            seen[each.kind] += 1
            if each.kind == "scheduled":
                is_wanted = each in scheduled
            elif each.kind == "recent":
                is_wanted = seen[each.kind] == 1
            else:
                is_wanted = seen[each.kind] <= keep
            if spares_next_copy and each.kind in COPIES:
                kept.append(each)
                spares_next_copy = False
            elif is_wanted:
                kept.append(each)
            if is_wanted and each.kind in _BREAKS:
                spares_next_copy = True
        return replace(self, checkpoints=tuple(reversed(kept)))

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **vars(self)}, separators=(",", ":"), default=vars)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Journal":
        try:
            found = json.loads(text)
            if found["version"] > VERSION:
                raise KeeperError("its journal was written by a newer worldstack. Upgrade.")
            checkpoints = tuple(_checkpoint(each) for each in found["checkpoints"])
            request = None if found["request"] is None else _request(found["request"])
            journal = cls(checkpoints, request, **known_fields(_A_JOURNAL, found, but=("checkpoints", "request")))
            if {journal.layout, *journal.layouts.values()} - set(LAYOUTS):
                raise ValueError
            return journal
        except (ValueError, TypeError, KeyError, AttributeError):
            raise DamagedJournalError from None


def _spread_over_time(oldest_first: list[Checkpoint], keep: int) -> set[Checkpoint]:
    """A third are the newest, a third are the last of earlier hours, and a third are the last of earlier days.

    Until there are that many hours and days, newer ones take their places.
    """
    newest_first = oldest_first[::-1]
    third = keep // 3
    kept = set(newest_first[: keep - 2 * third])
    for period in (_HOUR, _DAY):
        covered = {each.time // period for each in kept}
        last_of_period: dict[int, Checkpoint] = {}
        for each in newest_first:
            if each.time // period not in covered:
                last_of_period.setdefault(each.time // period, each)
        kept.update(list(last_of_period.values())[:third])
    others = [each for each in newest_first if each not in kept]
    return kept | set(others[: keep - len(kept)])


_A_CHECKPOINT = Checkpoint("", 0)
_A_REQUEST = Request(_A_CHECKPOINT)
_A_JOURNAL = Journal()


def _checkpoint(found: dict[str, Any]) -> Checkpoint:
    return Checkpoint(**known_fields(_A_CHECKPOINT, found))


def _request(found: dict[str, Any]) -> Request:
    return Request(_checkpoint(found["outcome"]), **known_fields(_A_REQUEST, found, but=("outcome",)))


def loss_mark(time: int, seconds: float) -> Checkpoint:
    return Checkpoint("rewound", time, tick=max(1, math.ceil(seconds)))
