"""The descriptions of a shard's releases, which are kept beside its checkpoints.

A checkpoint names the image that saved it, so they are kept by image. Most images of a shard have the same one.
"""

import io
import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from worldstack.keeper.formats.description import Description
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.rehearsal import RehearsedBuild
from worldstack.keeper.store.base import ChangedError, DamagedError, Store

T = TypeVar("T")

VERSION = 1

_IMAGES_KEPT = 500
_TRIES = 5


class Entry(NamedTuple):
    description: Description
    release: str = ""
    """The digest of the command and variables with which the image last passed a rehearsal."""


@dataclass
class _File:
    revision: str = ""
    entries: dict[str, Entry] = field(default_factory=dict)
    """By image, oldest first."""
    builds: dict[str, RehearsedBuild] = field(default_factory=dict)
    """By name, oldest first."""


class Descriptions:
    def __init__(self, store: Store, shard: str) -> None:
        self._store = store
        self._key = store.file_key(f"{shard}/components.json")

    def load(self) -> dict[str, Entry]:
        """By image."""
        return self._read().entries

    def builds(self) -> dict[str, RehearsedBuild]:
        return self._read().builds

    def add(self, image: str, entry: Entry, builds: dict[str, RehearsedBuild] | None = None) -> None:
        for tries_left in reversed(range(_TRIES)):
            file = self._read()
            text = _to_json(_with_newest(file.entries, {image: entry}), _with_newest(file.builds, builds or {}))
            try:
                self._store.put(self._key, io.BytesIO(text.encode()), file.revision)
                return
            except ChangedError:
                if not tries_left:
                    raise

    def _read(self) -> _File:
        """A damaged file counts as empty. That is safe, since no release is trusted without a description."""
        text = io.BytesIO()
        try:
            revision = self._store.get(self._key, text)
        except DamagedError as error:
            return _File(error.revision)
        if not revision:
            return _File()
        try:
            return _from_json(revision, text.getvalue())
        except (ValueError, TypeError, LookupError, AttributeError):
            return _File(revision)


def description_of(store: Store, instance: str, image: str) -> Description | None:
    for shard in _possible_shards(instance):
        entry = Descriptions(store, shard).load().get(image)
        if entry:
            return entry.description
    return None


def rehearsed_build(store: Store, instance: str, name: str) -> RehearsedBuild | None:
    for shard in _possible_shards(instance):
        build = Descriptions(store, shard).builds().get(name)
        if build:
            return build
    return None


def _possible_shards(instance: str) -> list[str]:
    """For code that knows an instance, and not its shard. A pool's first instance has the shard's own ID."""
    return list(dict.fromkeys([instance, re.sub(r"-\d+$", "", instance)]))


def _with_newest(earlier: dict[str, T], newest: dict[str, T]) -> dict[str, T]:
    others = [(name, each) for name, each in earlier.items() if name not in newest]
    return dict([*others, *newest.items()][-_IMAGES_KEPT:])


def _to_json(entries: dict[str, Entry], builds: dict[str, RehearsedBuild]) -> str:
    places: dict[str, int] = {}
    images = {}
    for image, entry in entries.items():
        place = places.setdefault(entry.description.to_json(), len(places))
        images[image] = {"description": place, "release": entry.release}
    descriptions = [json.loads(text) for text in places]
    document = {"version": VERSION, "images": images, "descriptions": descriptions, "builds": builds}
    return json.dumps(document, separators=(",", ":"), default=vars)


def _from_json(revision: str, text: bytes) -> _File:
    found = json.loads(text)
    if found["version"] > VERSION:
        raise KeeperError("the descriptions of its components were written by a newer worldstack. Upgrade.")
    descriptions = [Description.from_fields(each) for each in found["descriptions"]]
    entries = {
        name: Entry(descriptions[each["description"]], each["release"]) for name, each in found["images"].items()
    }
    builds = {name: RehearsedBuild.from_fields(each) for name, each in found.get("builds", {}).items()}
    return _File(revision, entries, builds)
