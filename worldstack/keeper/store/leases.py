"""The lease in the store. Each write holds only if no one else has written since the last read."""

import io

from worldstack.keeper.formats.lease import Lease
from worldstack.keeper.store.base import DamagedError, Store
from worldstack.keeper.store.legacy import upgraded_lease


class StoredLease:
    def __init__(self, store: Store, instance: str, pod: str = "") -> None:
        """`pod` is the one that reads it, if that could be its holder."""
        self._store = store
        self._key = store.file_key(f"{instance}/lease.json")
        self._pod = pod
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
        if not found or _is_outdated(found, known):
            return None
        return upgraded_lease(found, self._pod)

    def write(self, lease: Lease) -> Lease:
        self._revision = self._store.put(self._key, io.BytesIO(lease.to_json().encode()), self._revision)
        return lease


def _is_outdated(found: Lease, known: Lease) -> bool:
    """The epochs of two different worlds cannot be compared."""
    if not found.world or found.world != known.world:
        return False
    if found.epoch == known.epoch:
        return found.holder != known.holder
    return found.epoch < known.epoch


def read_lease(store: Store, instance: str) -> Lease | None:
    return StoredLease(store, instance).read(Lease())
