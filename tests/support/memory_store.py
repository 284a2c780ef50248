"""A store in memory that can be full, say a stray "not found", and kill its caller between any two steps."""

import io
import itertools
import math

from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.store.base import ChangedError, FullError, Key, Store, StoreError, describe_file, empty


class Killed(BaseException):
    pass


class MemoryStore(Store):
    def __init__(self):
        self.objects, self._revisions = {}, itertools.count(1)
        self.room, self.steps_to_live, self.steps_to_stray = math.inf, math.inf, math.inf

    def snapshot_key(self, instance, layout):
        return Key(layout, instance)

    def file_key(self, name):
        return Key("checkpoints", name)

    def stat(self, key, known=None):
        file = io.BytesIO()
        revision = self.get(key, file)
        return describe_file(file, revision) if revision else Snapshot("absent")

    def get(self, key, into):
        self._step()
        revision, content = ("", b"") if self.steps_to_stray == 0 else self.objects.get(key, ("", b""))
        empty(into).write(content)
        return revision

    def put(self, key, content, replacing):
        self._step()
        content.seek(0)
        data = content.read()
        if self.objects.get(key, ("",))[0] != replacing:
            raise ChangedError(key.name)
        if key.bucket == "checkpoints" and self.used + len(data) > self.room:
            raise FullError(key.name)
        return self.save(key, data)

    def delete(self, key):
        self._step()
        self.objects.pop(key, None)

    def file_names(self):
        return (key.name for key in list(self.objects) if key.bucket == "checkpoints")

    @property
    def used(self):
        return sum(len(content) for key, (_, content) in self.objects.items() if key.bucket == "checkpoints")

    def save(self, key, content):
        """As the engine does, on no condition."""
        self.objects[key] = revision, _ = str(next(self._revisions)), content
        return revision

    def refuse(self):
        raise StoreError("503")

    def _step(self):
        self.steps_to_live -= 1
        self.steps_to_stray -= 1
        if self.steps_to_live < 0:
            raise Killed
