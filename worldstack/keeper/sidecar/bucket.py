"""Outliving the NATS server that holds a world's bucket, to which the engine gives only one replica."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.journal import Journal
from worldstack.keeper.host import replacing
from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.jetstream import JetStream

_AWAY_SECONDS = 30
"""A server that restarts is back by then, with the newest save."""
_COPIED_BYTES_A_SECOND = 1_000_000


class BucketWatch:
    def __init__(
        self,
        store: JetStream,
        repository: CheckpointRepository,
        is_holder: Callable[[], bool],
        is_playing: Callable[[], bool],
        memory: Path,
    ) -> None:
        """The file `memory` outlives this keeper. It has the settings that the engine gave its bucket."""
        self._store = store
        self._buckets = store.buckets
        self._repository = repository
        self._is_holder = is_holder
        self._is_playing = is_playing
        self._memory = memory
        self._known: dict[str, Any] = json.loads(memory.read_text()) if memory.exists() else {}
        self._away_since = 0.0
        self._next_copy = 0.0

    def look(self, away_seconds: float = _AWAY_SECONDS) -> None:
        away_since = self._away_since or time.monotonic()
        # If the next two reads fail, it is all of NATS that is away, or we are. That time does not count.
        self._away_since = 0
        is_fragile = self._store.has_fragile_snapshots()
        journal = self._repository.load()
        is_playing = self._is_playing()
        if is_playing and not journal.has_booted:  # The journal was lost under a running engine.
            self._restore_layout(journal)
        bucket = self._repository.snapshot_key().bucket
        try:
            settings = self._buckets.settings(bucket)
        except StoreError:
            self._away_since = away_since
            is_lost = is_fragile and time.monotonic() - away_since >= away_seconds
            if not (is_lost and self._is_holder() and self._can_give_up(is_playing)):
                raise
            self._buckets.delete(bucket)
            settings = {}
            self._away_since = 0  # The next bucket has its own time to answer in.
        if self._buckets.settle(bucket, settings):
            return  # Those were not the engine's settings, so they must not be remembered.
        if settings:
            self._remember({"layout": self._repository.journal.layout, "settings": settings})
            if is_playing and is_fragile:
                self._copy_if_due()
        elif is_playing and self._known:
            self._buckets.recreate(bucket, self._known["settings"])  # The running engine's next save fills it.

    def _restore_layout(self, journal: Journal) -> None:
        layout = self._known.get("layout", journal.layout)
        if layout != journal.layout:
            self._repository.change(lambda lost: decisions.moved(lost, layout, has_world=False))

    def _can_give_up(self, is_playing: bool) -> bool:
        """A running engine still has the world. Otherwise its next boot goes back to the last copy."""
        if is_playing:
            return bool(self._known)
        return bool(self._repository.journal.last_good)

    def _copy_if_due(self) -> None:
        now = time.monotonic()
        if now > self._next_copy:
            size = self._repository.copy_recent_save()
            self._next_copy = now + size / _COPIED_BYTES_A_SECOND

    def _remember(self, known: dict[str, Any]) -> None:
        if known != self._known:
            with replacing(self._memory) as file:
                file.write(json.dumps(known).encode())
            self._known = known
