"""Which pod may run a world. It is kept beside the world, so it also stops another stack or cluster.

A lease is written only when it changes hands. It is not renewed, so a holder that cannot reach the store loses nothing.
"""

import io
import json
from dataclasses import asdict, dataclass, fields, replace

from worldstack.keeper.store.base import Store


@dataclass(frozen=True)
class Lease:
    epoch: int = 0
    """Rises whenever it changes hands."""
    holder: str = ""
    """A pod's UID, or nothing if it is free."""
    deployment: str = ""
    """The holder's namespace and cluster."""
    fallback: str = ""
    """The pod that handed the world over, and would take it back."""
    tick_seconds: float = 0
    """As the last holder measured it."""


class StoredLease:
    def __init__(self, store: Store, instance: str) -> None:
        self._store, self._key, self._revision = store, store.file_key(f"{instance}/lease.json"), ""
        self.last = Lease()

    def read(self) -> Lease | None:
        """None if there is none, which a write will correct if the store was wrong about it."""
        self._revision = self._store.get(self._key, text := io.BytesIO())
        if not self._revision:
            return None
        found = json.loads(text.getvalue())
        self.last = Lease(**{each.name: found[each.name] for each in fields(Lease)})
        return self.last

    def write(self, holder: str, deployment: str, fallback: str = "", tick_seconds: float = 0) -> None:
        """Raises ChangedError if another pod has written it since it was read."""
        lease = replace(self.last, epoch=self.last.epoch + 1, holder=holder, deployment=deployment, fallback=fallback)
        self._put(replace(lease, tick_seconds=tick_seconds or lease.tick_seconds))

    def rewrite(self) -> None:
        self._put(self.last)

    def _put(self, lease: Lease) -> None:
        self._revision = self._store.put(self._key, io.BytesIO(json.dumps(asdict(lease)).encode()), self._revision)
        self.last = lease
