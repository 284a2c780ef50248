"""The lease in the store. Each write holds only if no one else has written since the last read."""

import io

from worldstack.keeper.formats.lease import Lease
from worldstack.keeper.store.base import DamagedError, Store


class StoredLease:
    def __init__(self, store: Store, instance: str) -> None:
        self._store, self._key = store, store.file_key(f"{instance}/lease.json")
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


def read_lease(store: Store, instance: str) -> Lease | None:
    return StoredLease(store, instance).read(Lease())
