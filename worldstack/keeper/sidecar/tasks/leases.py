"""The lease in the store. Each write holds only if no one else has written since the last read."""

import io
from dataclasses import replace

from worldstack.keeper.formats.lease import Lease, lease_name
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.pace import Pace
from worldstack.keeper.store.base import DamagedError, Store


class ReplacedError(Exception):
    """The lease is no longer this pod's."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease


class StoredLease:
    def __init__(self, store: Store, instance: str) -> None:
        self._store, self._key = store, store.file_key(lease_name(instance))
        self._revision = ""

    def read(self, known: Lease) -> Lease | None:
        """None if there is none, or it is damaged, or the store has gone back to one from before `known`."""
        text = io.BytesIO()
        try:
            self._revision = self._store.get(self._key, text)
        except DamagedError as error:
            self._revision = error.revision
            return None
        found = Lease.from_json(text.getvalue()) if self._revision else None
        if not (found and found.world and found.world == known.world):
            return found
        is_later = found.epoch > known.epoch or (found.epoch == known.epoch and found.holder == known.holder)
        return found if is_later else None

    def write(self, lease: Lease) -> Lease:
        self._revision = self._store.put(self._key, io.BytesIO(lease.to_json().encode()), self._revision)
        return lease


def promoted(lease: Lease, config: Config, pace: Pace) -> Lease:
    """With this pod's release as the proven one, and its pace if that has been measured."""
    lease = replace(
        lease,
        release=config.release,
        is_on_probation=False,
        fallback="",
        fallback_prefix="",
        request="",
        lost_seconds=0,
    )
    if not pace.is_measured:
        return lease
    return replace(
        lease,
        tick_seconds=pace.shortest_tick,
        save_ticks=pace.save_ticks,
        configured_save_ticks=config.configured_save_ticks,
    )
