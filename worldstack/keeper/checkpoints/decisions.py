"""What to do about a world. These are pure: each takes the journal and what was seen, and gives the next journal.

A copy of what was seen is named by the `file` given, and must be stored before a journal that lists it.
"""

from dataclasses import replace
from typing import Literal

from worldstack.keeper.checkpoints.health import Condition, assess, describe_loss, unsaved_seconds
from worldstack.keeper.formats.journal import (
    ALARMS,
    COPIES,
    Checkpoint,
    Journal,
    KeeperError,
    Layout,
    Request,
    loss_mark,
)
from worldstack.keeper.formats.snapshot import Snapshot

Action = Literal["start", "put back", "look again"]
"""`put back` makes the engine's snapshot the same as the last good checkpoint, or removes it if there is none."""
Verdict = Literal["restored", "shrunk", "unrestored"]

_WAYS_OUT = "Use `worldstack snapshot restore` or `reset`"
_REMEMBERED_IMAGES = 20
_LONGEST_PROBATION = 600
"""Seconds. After that, a world that is still unproven has no keeper to judge it, and is copied all the same."""


def at_boot(journal: Journal, found: Snapshot, image: str, file: str, now: int) -> tuple[Journal, Action]:
    """The only time that a world is certain to have no writer. Ask again after every action but `start`."""
    if journal.is_replacing:
        return _before_overwriting(journal, found, file, now), "put back"
    condition = assess(journal, found).condition
    if condition is Condition.REJECTED:
        return after_verdict(journal, "unrestored", now), "look again"
    request = journal.request
    if request and request.for_image in ("", image):
        journal = _carried_out(journal, request, found, file, now)
    elif condition.is_whole:
        if journal.image != image:
            journal = _copied(journal, found, "deploy", file, now)
        elif not _is_kept(found, journal.last_good):
            journal = _copied(journal, found, "boot", file, now)
    elif condition is Condition.FOREIGN:
        raise KeeperError(f"the stored object is not a World Engine snapshot. {_WAYS_OUT}.")
    elif condition is Condition.UNREADABLE:
        raise KeeperError(f"its snapshot cannot be read. {_WAYS_OUT}, with --discard-unreadable.")
    elif condition is Condition.LOST:
        return _after_loss(journal, found, file, now), "put back"
    elif condition is Condition.RUINED:
        raise KeeperError(f"neither its snapshot nor any checkpoint is whole. {_WAYS_OUT}.")
    elif not journal.has_history:
        journal = journal.adding(Checkpoint("new", now))
    journal = moved(replace(journal, image=image), journal.layouts.get(image, journal.layout))
    journal = replace(journal, has_booted=True, is_unproven=bool(journal.last_good) and not journal.is_replacing)
    return journal, "look again" if journal.is_replacing else "start"


def _carried_out(journal: Journal, request: Request, found: Snapshot, file: str, now: int) -> Journal:
    """Keeps a copy of what a restore or reset replaces, and makes its outcome the world to put back."""
    if found.state == "unreadable" and not request.may_discard:
        raise KeeperError("its snapshot cannot be read, and so cannot be kept. Ask again with --discard-unreadable.")
    if found.state == "good":
        journal = _copied(journal, found, "replaced", file, now)
    else:
        journal = _discarded(journal, found, file, now)
    journal = journal.adding(replace(request.outcome, number=0, time=now))
    return replace(journal, request=None, is_replacing=True)


def _after_loss(journal: Journal, found: Snapshot, file: str, now: int) -> Journal:
    good = journal.last_good
    assert good
    journal = _before_overwriting(journal, found, file, now)
    if found.state == "wiped":  # A failed boot did that, just after the world was copied. So no play is lost.
        return journal
    return replace(journal.adding(loss_mark(now, now - good.time)), is_replacing=True)


def at_move(journal: Journal, given: Snapshot, there: Snapshot, may_adopt: bool) -> Literal["bring", "adopt", "leave"]:
    """What to do about an engine that has saved under the other name, and not under ours.

    `there` is what that name held before the engine started. We can `bring` our world there, `adopt` the one that is
    there as ours, or `leave` both as they are.
    """
    if given.state != "good":
        was_reset = any(each.kind == "reset" for each in journal.checkpoints)
        return "bring" if there.state == "good" and was_reset else "adopt"
    newest_of_ours = max([given.time, *(each.time for each in journal.checkpoints)])
    if there.time <= newest_of_ours:
        return "bring"
    # A world that is newer than any of ours is another organization's, or ours if it moved before it had a keeper.
    return "adopt" if may_adopt else "leave"


def moved(journal: Journal, layout: Layout, has_world: bool = True) -> Journal:
    """Notes that the present image saves in this layout. If there is a world, the next boot takes it there."""
    others = [(image, each) for image, each in journal.layouts.items() if image != journal.image]
    layouts = dict([*others, (journal.image, layout)][-_REMEMBERED_IMAGES:])
    is_replacing = journal.is_replacing or (has_world and layout != journal.layout)
    return replace(journal, layout=layout, layouts=layouts, is_replacing=is_replacing, is_unproven=False)


def without_copy(journal: Journal, copy: Checkpoint, found: Snapshot, now: int) -> Journal:
    """That copy turned out not to be whole, so the world falls back to the one before it, unless `found` is as far."""
    checkpoints = [replace(each, kind="damaged") if each.file == copy.file else each for each in journal.checkpoints]
    is_found_as_far = found.state == "good" and found.tick >= copy.tick
    is_replacing = journal.is_replacing and not is_found_as_far
    journal = replace(journal, checkpoints=tuple(checkpoints), is_replacing=is_replacing)
    lost_seconds = copy.time - journal.last_good.time if journal.last_good else 0
    return journal.adding(loss_mark(now, lost_seconds))


def with_loss(journal: Journal, time: int, seconds: float) -> Journal:
    """Marks a loss of play. Trying again does not mark it twice."""
    mark = loss_mark(time, seconds)
    if journal.last_loss and replace(journal.last_loss, number=0) == mark:
        return journal
    return journal.adding(mark)


def without_new_copy(journal: Journal, file: str) -> Journal:
    return replace(journal, checkpoints=tuple(each for each in journal.checkpoints if each.file != file))


def to_drop(journal: Journal, shortfall: int, wanted: str) -> set[str]:
    """The oldest files that free that many bytes, or none if it would take over half of the history.

    The last good copy stays, and so does the file that is `wanted`.
    """
    sizes = {each.file: each.size for each in journal.checkpoints if each.file}
    needed = {wanted}
    if journal.last_good:
        needed.add(journal.last_good.file)
    if journal.request:
        needed.add(journal.request.outcome.file)
    oldest_first = [file for file in sizes if file not in needed]
    dropped = set()
    freed = 0
    for file in oldest_first[: len(sizes) // 2]:
        dropped.add(file)
        freed += sizes[file]
        if freed >= shortfall:
            return dropped
    return set()


def undone(journal: Journal, request: str, now: int) -> Journal:
    """The engine could not run what that restore or reset brought, so the world that it replaced comes back."""
    match [each for each in journal.checkpoints if each.kind in (*COPIES, "reset")]:
        case [*_, before, last] if last.request == request and before.kind == "replaced":
            return replace(journal.adding(replace(before, kind="restored", number=0, time=now)), is_replacing=True)
    return journal


def judge(given: Snapshot, first_save: Snapshot, shrink_limit: float) -> Verdict:
    """Whether an engine has the world that it was given, by its first save."""
    if first_save.tick < given.tick:
        return "unrestored"
    return "shrunk" if first_save.world_size < given.world_size * (1 - shrink_limit) else "restored"


def after_verdict(journal: Journal, verdict: Verdict, now: int) -> Journal:
    """A smaller world may be meant, and runs on. One that was not restored is not the world."""
    journal = replace(journal, is_unproven=False)
    if verdict == "restored":
        return journal
    return replace(journal.adding(Checkpoint(verdict, now)), is_replacing=verdict == "unrestored")


def at_schedule(
    journal: Journal, found: Snapshot, file: str, now: int, stale_after: float
) -> tuple[Journal, list[str]]:
    """A checkpoint of a running world, and what about it needs a person."""
    condition = assess(journal, found).condition
    good = journal.last_good
    troubles = []
    if journal.request:
        troubles.append("a restore or reset was asked for, and will happen at its next start")
    alarms = _new_alarms(journal)
    if condition is Condition.REJECTED:
        troubles.append("its snapshot is not its world, which the keeper puts back at its next start")
    elif condition is Condition.LOST:
        troubles.append(
            f"its tick went backwards, to a world that is {found.state}; the keeper puts it back at its next start"
        )
    elif condition in (Condition.FOREIGN, Condition.UNREADABLE, Condition.RUINED):
        troubles.append("its snapshot is damaged, or is not World Engine's")
    elif unsaved_seconds(journal, found, now) > stale_after:
        troubles.append(f"its snapshot is stale: it has not saved in the last {stale_after} s")
    is_on_probation = condition is Condition.UNPROVEN and good and now - good.time < _LONGEST_PROBATION
    if condition.is_whole and not is_on_probation and (alarms or not _is_kept(found, good)):
        journal = replace(_copied(journal, found, "scheduled", file, now), is_unproven=False)
        # Making the copy may have raised one more.
        alarms = _new_alarms(replace(journal, checkpoints=journal.checkpoints[:-1]))
    return journal, troubles + list(dict.fromkeys(map(_meaning, alarms)))


def needs_recent_copy(journal: Journal, found: Snapshot) -> bool:
    """Only a world that has plainly gone forward gets one."""
    copied_tick = journal.last_good.tick if journal.last_good else 0
    is_settled = journal.has_booted and not (journal.is_replacing or journal.is_unproven)
    return is_settled and found.state == "good" and found.tick > copied_tick


def at_interval(journal: Journal, found: Snapshot, file: str, now: int) -> Journal:
    """A copy of the newest save, for when its server is lost."""
    return _copied(journal, found, "recent", file, now) if needs_recent_copy(journal, found) else journal


def is_unknown(journal: Journal, found: Snapshot) -> bool:
    return not (journal.has_history or journal.request) and found.state in ("absent", "wiped")


def _new_alarms(journal: Journal) -> list[Checkpoint]:
    """Those since the last scheduled checkpoint, which paged for the ones before it."""
    alarms: list[Checkpoint] = []
    for each in journal.checkpoints:
        if each.kind == "scheduled":
            alarms = []
        elif each.kind in ALARMS:
            alarms.append(each)
    return alarms


def _meaning(alarm: Checkpoint) -> str:
    if alarm.kind == "shrunk":
        return "it came up much smaller than it was"
    if alarm.kind == "unrestored":
        return "it once came up without its world, which the keeper put back"
    return f"its tick went backwards: it {describe_loss(alarm.lost_seconds)}"


def is_same(found: Snapshot, checkpoint: Checkpoint) -> bool:
    """Whether the two are known to have the same bytes."""
    return bool(found.sha256) and found.sha256 == checkpoint.sha256


def _is_kept(found: Snapshot, checkpoint: Checkpoint | None) -> bool:
    """A `recent` copy does not count, since the next one replaces it."""
    return bool(checkpoint and checkpoint.kind != "recent" and is_same(found, checkpoint))


def _copy(found: Snapshot, kind: str, file: str, image: str, now: int) -> Checkpoint:
    return Checkpoint(
        kind,
        found.time or now,
        tick=found.tick,
        size=found.size,
        format=found.format,
        image=image,
        file=file,
        sha256=found.sha256,
    )


def _copied(journal: Journal, found: Snapshot, kind: str, file: str, now: int) -> Journal:
    good = journal.last_good
    if good and is_same(found, good):  # The two checkpoints share one file.
        return journal.adding(_copy(found, kind, good.file, good.image, now))
    if good and found.tick < good.tick:
        journal = journal.adding(Checkpoint("rewound", now))
    return journal.adding(_copy(found, kind, file, journal.image, now))


def _discarded(journal: Journal, found: Snapshot, file: str, now: int) -> Journal:
    """Nothing is overwritten before a copy of it is kept, unless it holds nothing."""
    if found.state in ("wiped", "absent", "unreadable") or not found.size:
        return journal
    return journal.adding(_copy(found, "discarded", file, "", now))


def _before_overwriting(journal: Journal, found: Snapshot, file: str, now: int) -> Journal:
    is_kept = any(is_same(found, each) for each in journal.checkpoints if each.kind != "damaged")
    return journal if is_kept else _discarded(journal, found, file, now)
