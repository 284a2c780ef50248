"""The checkpoints of release 0.1.0, which are described by their names alone.

INSTANCE,NUMBER,TICK,TIME,SIZE,KIND,IMAGE THAT SAVED IT,IMAGE THAT RAN IT NEXT
INSTANCE,request,KIND,FOR IMAGE,IMAGE THAT SAVED IT,MAY DISCARD
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from worldstack.keeper.formats.journal import Checkpoint, Journal, Request


def with_legacy(journal: Journal, names: Iterable[str]) -> Journal:
    """With those of one instance's names, given in the order of writing, that it does not have yet."""
    found: list[tuple[int, Checkpoint, str]] = []
    for name in [name for name in names if name not in journal.files]:
        match name.split(","):
            case [_, "request", kind, for_image, image, may_discard]:
                outcome = Checkpoint(kind, 0, image=image, file=name, request=name)
                journal = replace(journal, request=Request(outcome, for_image, bool(may_discard)))
            case [_, number, tick, time, size, kind, image, next_image]:
                with suppress(ValueError):
                    checkpoint = Checkpoint(kind, int(time), int(number), int(tick), int(size), image=image, file=name)
                    # With busybox 1.35, everything after number 10 was numbered 9.
                    is_repeat = checkpoint.number == 9 and any(place == 10 for place, _, _ in found)
                    found.append((10 if is_repeat else checkpoint.number, checkpoint, next_image))
    for _, checkpoint, next_image in sorted(found, key=lambda each: each[0]):
        journal = replace(journal.adding(checkpoint), image=next_image)
    return journal
