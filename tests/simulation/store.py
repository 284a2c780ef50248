"""The store, as each pod reaches it."""

import io
import itertools
import math

from worldstack.keeper.formats.snapshot import EDGE, Snapshot, describe
from worldstack.keeper.host import Host
from worldstack.keeper.store.base import ChangedError, FullError, Key, OverCapError, Store, StoreError, empty

SNAPSHOT = Key("organization", "game")
JOURNAL = Key("checkpoints", "game/journal.json")


class KilledError(BaseException):
    """The keeper's process ends in the middle of a task."""


class Disk:
    def __init__(self):
        self.objects = {}
        self._revisions = itertools.count(1)
        self.largest_write = math.inf
        """Of worlds and their copies, while the whole store is nearly full."""
        self.cap = math.inf
        """On the copies together."""

    def write(self, key, content):
        revision = str(next(self._revisions))
        self.objects[key] = revision, content
        return revision

    def read(self, key):
        return self.objects.get(key, ("", b""))

    def copies(self):
        return [content for key, (_, content) in self.objects.items() if key.bucket == "checkpoints" and _is_copy(key)]


class StoreClient(Store):
    def __init__(self, disk, can_reach):
        self._disk = disk
        self._can_reach = can_reach
        self.calls_left = math.inf
        self.then = None
        """Once `calls_left` are used up, the next call raises this. A write may have landed all the same."""

    def snapshot_key(self, instance, layout):
        return Key(layout, instance)

    def file_key(self, name):
        return Key("checkpoints", name)

    def stat(self, key, known=None):
        self._call()
        revision, content = self._disk.read(key)
        if known and revision == known.revision:
            return known
        return describe(content[:EDGE], content[-EDGE:], len(content), revision) if revision else Snapshot("absent")

    def get(self, key, into):
        self._call()
        revision, content = self._disk.read(key)
        empty(into).write(content)
        return revision

    def put(self, key, content, replacing):
        self._call()
        data = content.getvalue()
        if self._disk.read(key)[0] != replacing:
            raise ChangedError(key.name)
        if _is_copy(key) and len(data) > self._disk.largest_write:
            raise FullError("the store is full")
        revision = self._disk.write(key, data)
        self._call()
        return revision

    def delete(self, key):
        self._call()
        self._disk.objects.pop(key, None)

    def file_names(self):
        self._call()
        return [key.name for key in self._disk.objects if key.bucket == "checkpoints"]

    def is_in_nats(self):
        return True

    def require_room_under_cap(self, size):
        if self._disk.cap == math.inf:
            return
        shortfall = sum(map(len, self._disk.copies())) + size - self._disk.cap
        if shortfall > 0:
            raise OverCapError("the checkpoints are at their cap", shortfall)

    def _call(self):
        if not self._can_reach():
            raise StoreError("cannot read NATS: timeout")
        self.calls_left -= 1
        if self.calls_left < 0:
            self.calls_left = math.inf
            raise self.then


class SimulatedHost(Host):
    def __init__(self, clock):
        self._clock = clock
        self._spare_bytes = None
        self.spare_kept_at = 0

    def now(self):
        return self._clock.now

    def sleep(self, seconds):
        """A task takes its time before and after it runs."""

    def temporary_file(self):
        return io.BytesIO()

    def keep_spare(self, world):
        self._spare_bytes = world.getvalue()
        self.spare_kept_at = self._clock.now

    def open_spare(self):
        return None if self._spare_bytes is None else io.BytesIO(self._spare_bytes)

    def drop_spare(self):
        self._spare_bytes = None


def _is_copy(key):
    return not key.name.endswith(".json")
