"""Engines differ in where they save. One shows it by making a bucket, or by a save that is not where we look."""

from typing import NamedTuple

from worldstack.keeper.checkpoints import decisions
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.journal import LAYOUTS, Journal, Layout
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.store.base import StoreError


class Place(NamedTuple):
    has_bucket: bool
    snapshot: Snapshot


Places = dict[Layout, Place]


class Move(NamedTuple):
    layout: Layout
    brings_world: bool
    """Whether the engine must start again, once our world is there. Otherwise the world that is there becomes ours."""


def other_places(repository: CheckpointRepository, ours: Layout) -> Places:
    """A place that cannot be read is left out. A policy may allow only the name that the engine uses."""
    store = repository.store
    places = Places()
    for layout in LAYOUTS:
        if layout == ours:
            continue
        key = repository.snapshot_key(layout)
        try:
            # Each is asked twice, since a store that is changing its leader can say "not found" of what is there.
            if store.lacks_bucket(key) and store.lacks_bucket(key):
                places[layout] = Place(has_bucket=False, snapshot=Snapshot("absent"))
            else:
                found = store.stat(key)
                places[layout] = Place(has_bucket=True, snapshot=found if found.revision else store.stat(key))
        except StoreError:
            continue
    return places


def find_move(journal: Journal, given: Snapshot, before: Places, now: Places, may_adopt: bool) -> Move | None:
    """For an engine that was started on `given`, when the other places were as `before`, and has not saved over it."""
    for layout, place in now.items():
        then = before.get(layout, place)
        has_new_bucket = place.has_bucket and not then.has_bucket
        if has_new_bucket or place.snapshot.revision not in ("", then.snapshot.revision):
            action = decisions.at_move(journal, given, then.snapshot, may_adopt)
            if action != "leave":
                return Move(layout, brings_world=action == "bring")
    return None
