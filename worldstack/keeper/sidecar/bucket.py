"""Outliving the NATS server that holds a world's bucket, to which the engine gives only one replica."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.jetstream import JetStream

_AWAY_SECONDS = 30
"""A server that restarts is back by then, with the newest save."""
_COPIED_BYTES_A_SECOND = 1_000_000


class BucketWatch:
    def __init__(
        self,
        store: JetStream,
        keeper: CheckpointRepository,
        is_holder: Callable[[], object],
        is_playing: Callable[[], object],
        memory: Path,
    ) -> None:
        """`memory` outlives this keeper. It has the bucket as the engine made it, which would panic at any other."""
        self._store, self._keeper, self._is_holder, self._is_playing = store, keeper, is_holder, is_playing
        self._memory = memory
        self._known: dict[str, Any] = json.loads(memory.read_text()) if memory.exists() else {}
        self._away_since = self._next_copy = 0.0

    def look(self, away_seconds: float = _AWAY_SECONDS) -> None:
        away_since, self._away_since = self._away_since or time.monotonic(), 0
        # If these fail, it is all of NATS that is away, or we are.
        is_fragile, journal, is_playing = self._store.has_fragile_snapshots(), self._keeper.load(), self._is_playing()
        if is_playing and not journal.has_booted and self._known.get("layout", journal.layout) != journal.layout:
            self._keeper.change(lambda lost: decisions.moved(lost, self._known["layout"], has_world=False))
        key = self._keeper.snapshot_key()
        try:
            found = self._store.bucket_settings(key)
        except StoreError:
            self._away_since = away_since
            if not (is_fragile and self._is_holder() and time.monotonic() - away_since >= away_seconds):
                raise
            if not self._can_give_up(bool(is_playing)):
                raise
            self._store.delete_bucket(key)
            # The next bucket has its own time to answer in.
            found, self._away_since = {}, 0
        if self._store.settle_bucket(key, found):
            return  # Those were not the engine's settings, so they must not be remembered.
        if is_playing and not found and self._known:
            self._store.create_bucket(key, self._known["settings"])  # The running engine's next save fills it.
        elif found:
            self._remember({"layout": self._keeper.journal.layout, "settings": found})
            if is_playing and is_fragile and time.monotonic() > self._next_copy:
                self._next_copy = time.monotonic() + self._keeper.copy_recent_save() / _COPIED_BYTES_A_SECOND

    def _can_give_up(self, is_playing: bool) -> bool:
        """A running engine still has the world. Otherwise its next boot goes back to the last copy."""
        if is_playing:
            return bool(self._known)
        return bool(self._keeper.journal.last_good)

    def _remember(self, known: dict[str, Any]) -> None:
        if known != self._known:
            (draft := self._memory.with_suffix(".draft")).write_text(json.dumps(known))
            draft.replace(self._memory)
            self._known = known
