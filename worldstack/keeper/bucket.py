"""Outliving the NATS server that holds a world's bucket, to which the engine gives only one replica."""

import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from worldstack.keeper.jetstream import JetStream
from worldstack.keeper.journal import KeeperError
from worldstack.keeper.keeper import Keeper
from worldstack.keeper.store import StoreError

_LOOK_SECONDS = 5
_AWAY_SECONDS = 30
"""A server that restarts is back by then, with the newest save."""
_COPIED_BYTES_A_SECOND = 1_000_000


class BucketWatch:
    def __init__(self, store: JetStream, keeper: Keeper, is_playing: Callable[[], object]) -> None:
        self._store, self._keeper, self._is_playing = store, keeper, is_playing
        self._settings: dict[str, Any] = {}
        """As the engine made it. It would panic at any other."""
        self._seen, self._next_copy = time.monotonic(), 0.0

    def run(self) -> None:
        """Never returns."""
        while True:
            time.sleep(_LOOK_SECONDS)
            try:
                with suppress(KeeperError):
                    self.look()
            except Exception:  # noqa: BLE001 The next look may do better.
                traceback.print_exc()

    def look(self, away_seconds: float = _AWAY_SECONDS) -> None:
        try:
            replicas = self._store.bucket_settings(self._store.file_key("")).get("num_replicas", 1)
            self._keeper.load()
        except StoreError:  # It is all of NATS that is away, or we are.
            self._seen = time.monotonic()
            raise
        key = self._keeper.snapshot_key()
        try:
            found, self._seen = self._store.bucket_settings(key), time.monotonic()
        except StoreError:
            has_a_copy = self._keeper.journal.last_good or self._is_playing()
            if replicas > 1 and has_a_copy and time.monotonic() - self._seen >= away_seconds:
                self._store.delete_bucket(key)
            raise
        if not self._is_playing():
            self._settings = found
        elif not found and self._settings:
            self._store.create_bucket(key, self._settings)  # The running engine's next save fills it.
        elif found:
            self._settings = found
            if replicas > 1 and time.monotonic() > self._next_copy:
                self._next_copy = time.monotonic() + self._keeper.copy_recent_save() / _COPIED_BYTES_A_SECOND
