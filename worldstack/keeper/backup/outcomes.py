"""When each backup and drill last went well. It is kept beside the checkpoints, so reading it needs no restic."""

import io
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from worldstack.keeper.store.base import ChangedError, Store

DRILL = "drill"


@dataclass(frozen=True)
class Outcome:
    since: int
    """When one was first expected."""
    succeeded: int = 0
    trouble: str = ""
    """Of the last run."""

    @property
    def age(self) -> int:
        return max(0, int(time.time()) - (self.succeeded or self.since))


def read(store: Store, part: str) -> Outcome | None:
    return _read(store, part)[0]


def note(store: Store, part: str, troubles: Sequence[str] | None = None) -> Outcome:
    """The end of a run. Without `troubles`, only that runs are expected from now."""
    found, revision = _read(store, part)
    outcome = found or Outcome(int(time.time()))
    if troubles is not None:
        now = int(time.time())
        outcome = replace(outcome, trouble="; ".join(troubles)[:1000], succeeded=outcome.succeeded if troubles else now)
    if outcome != found:
        with suppress(ChangedError):  # Another run has just ended.
            store.put(store.file_key(f"_backups/{part}"), io.BytesIO(json.dumps(asdict(outcome)).encode()), revision)
    return outcome


def _read(store: Store, part: str) -> tuple[Outcome | None, str]:
    revision = store.get(store.file_key(f"_backups/{part}"), text := io.BytesIO())
    return Outcome(**json.loads(text.getvalue())) if revision else None, revision
