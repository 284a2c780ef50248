"""What a backup holds, and which one a stack comes back from. A zip and a restic snapshot have the same files."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from worldstack.keeper.formats.journal import KeeperError

VERSION = 1
INDEX, DATABASE = "index.json", "database.dump"
GAME = "game"
"""The repository of the worlds and the database. Each service's volume has one of its own."""


@dataclass(frozen=True)
class Member:
    file: str
    sha256: str
    size: int
    """0 for a world that was empty."""
    image: str = ""


@dataclass(frozen=True)
class StoredBackup:
    id: str
    time: int
    history: str
    """Names the cluster that took it. Each has its own retention, so none can push out another's."""
    size: int


def volume_part(service: str) -> str:
    return f"volume-{service}"


def live_histories(backups: Sequence[StoredBackup]) -> set[str]:
    """One that ended before another began was carried on by it, as when a stack moves to a new cluster."""
    newest_start = max({each.history: each.time for each in reversed(backups)}.values(), default=0)
    return {each.history for each in backups if each.time >= newest_start}


def choose(backups: Sequence[StoredBackup], own: str, history: str = "", before: int = 0) -> StoredBackup | None:
    """The backup to come back from. `backups` are oldest first, and `own` is this cluster's history."""
    fitting = [each for each in backups if history in ("", each.history) and each.time <= (before or each.time)]
    if backups and not fitting:
        raise KeeperError("no backup fits backups.history and backups.before. `worldstack snapshot list` shows them.")
    live = live_histories(fitting)
    if len(live) > 1 and own not in live:
        last = {each.history: shown_time(each.time) for each in fitting if each.history in live}
        found = ", ".join(f"{name} (until {time})" for name, time in last.items())
        raise KeeperError(f"more than one cluster has backed this stack up: {found}. Choose with backups.history.")
    return next((each for each in reversed(fitting) if each.history in ({own} & live or live)), None)


def shown_time(time: int) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"
