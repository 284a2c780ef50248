"""Bringing what earlier releases stored into today's shape, as it is loaded.

Release 0.1.0 had no journal. It described its checkpoints, and its requests, by their names alone:

    INSTANCE,NUMBER,TICK,TIME,SIZE,KIND,IMAGE THAT SAVED IT,IMAGE THAT RAN IT NEXT
    INSTANCE,request,KIND,FOR IMAGE,IMAGE THAT SAVED IT,MAY DISCARD

Release 0.2.0 listed those in its journals without a checksum, and its leases do not say whose engine runs.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from worldstack.keeper.formats.journal import Checkpoint, Journal, Request
from worldstack.keeper.formats.lease import Lease
from worldstack.keeper.store.base import Store


class _Named(NamedTuple):
    position: int
    checkpoint: Checkpoint
    next_image: str


def upgraded_journal(journal: Journal, store: Store, instance: str) -> Journal:
    if not journal.has_booted:  # Until then, the guard of 0.1.0 may still be adding checkpoints.
        journal = with_legacy(journal, store.legacy_names(instance))
    return replace(journal, checkpoints=tuple(_with_checksum(each, store) for each in journal.checkpoints))


def upgraded_lease(lease: Lease, reader: str) -> Lease:
    """Another pod that holds a lease of 0.2.0 is taken to be running the world. `reader` is our own pod, if any."""
    if lease.holder not in ("", reader) and not lease.prefix:
        return replace(lease, running=lease.holder)
    return lease


def is_legacy_name(name: str) -> bool:
    return "," in name


def instance_of(name: str) -> str:
    """Whose file this is. Today its name is `INSTANCE/...`."""
    return name.replace(",", "/").partition("/")[0]


def with_legacy(journal: Journal, names: Iterable[str]) -> Journal:
    """Adds those of one instance's names that the journal does not list yet. They come in the order of writing."""
    listed = journal.files
    found: list[_Named] = []
    for name in names:
        if name in listed:
            continue
        match name.split(","):
            case [_, "request", kind, for_image, image, may_discard]:
                outcome = Checkpoint(kind, 0, image=image, file=name, request=name)
                journal = replace(journal, request=Request(outcome, for_image, bool(may_discard)))
            case [_, number, tick, time, size, kind, image, next_image]:
                try:
                    checkpoint = Checkpoint(kind, int(time), int(number), int(tick), int(size), image=image, file=name)
                except ValueError:
                    continue  # Someone else put it there, and it is left alone.
                found.append(_Named(_position(checkpoint, found), checkpoint, next_image))
    for named in sorted(found, key=lambda each: each.position):
        journal = replace(journal.adding(named.checkpoint), image=named.next_image)
    return journal


def _position(checkpoint: Checkpoint, earlier: list[_Named]) -> int:
    """With busybox 1.35, everything after number 10 was numbered 9."""
    if checkpoint.number == 9 and any(each.position == 10 for each in earlier):
        return 10
    return checkpoint.number


def _with_checksum(checkpoint: Checkpoint, store: Store) -> Checkpoint:
    """The store has kept one since the file was written, so the file need not be read."""
    if checkpoint.sha256 or not is_legacy_name(checkpoint.file) or not checkpoint.size:
        return checkpoint
    return replace(checkpoint, sha256=store.checksum(store.file_key(checkpoint.file)))
