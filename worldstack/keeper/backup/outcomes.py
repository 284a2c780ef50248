"""When each backup and drill last went well. It is kept beside the checkpoints, so reading it needs no restic."""

import io
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from worldstack.keeper.store.base import ChangedError, DamagedError, Key, Store

DRILL = "drill"

_MAX_TROUBLE_LENGTH = 1000


@dataclass(frozen=True)
class Outcome:
    since: int
    """When a run was first expected."""
    succeeded: int = 0
    """When a run last went well, or 0."""
    trouble: str = ""
    """What went wrong in the last run."""

    @property
    def age(self) -> int:
        """Seconds for which no run has gone well."""
        return max(0, int(time.time()) - (self.succeeded or self.since))


def read(store: Store, part: str) -> Outcome | None:
    outcome, _ = _read(store, part)
    return outcome


def expect_runs(store: Store, part: str) -> Outcome:
    """Read the outcome. If there is none, record that runs are expected from now."""
    outcome, revision = _read(store, part)
    if not outcome:
        outcome = Outcome(since=int(time.time()))
        _write(store, part, outcome, revision)
    return outcome


def record_run(store: Store, part: str, troubles: Sequence[str]) -> None:
    now = int(time.time())
    before, revision = _read(store, part)
    outcome = replace(before or Outcome(since=now), trouble="; ".join(troubles)[:_MAX_TROUBLE_LENGTH])
    if not troubles:
        outcome = replace(outcome, succeeded=now)
    if outcome != before:
        _write(store, part, outcome, revision)


def _key(store: Store, part: str) -> Key:
    return store.file_key(f"_backups/{part}")


def _read(store: Store, part: str) -> tuple[Outcome | None, str]:
    """A damaged one counts as none, and is written over. The checkpoints' CronJob would otherwise stop at it."""
    text = io.BytesIO()
    try:
        revision = store.get(_key(store, part), text)
    except DamagedError as error:
        return None, error.revision
    if not revision:
        return None, revision
    return Outcome(**json.loads(text.getvalue())), revision


def _write(store: Store, part: str, outcome: Outcome, revision: str) -> None:
    text = io.BytesIO(json.dumps(asdict(outcome)).encode())
    with suppress(ChangedError):  # Another run has just ended, and its outcome is as new as ours.
        store.put(_key(store, part), text, revision)
