"""What to do about a world. These are pure: each takes the journal and what was seen, and gives the next journal.

A copy of what was seen is named by the `file` given, and must be stored before a journal that lists it.
"""

from dataclasses import replace
from typing import Literal

from worldstack.keeper.checkpoints.health import Condition, assess, describe_loss, unsaved_seconds
from worldstack.keeper.formats.journal import ALARMS, COPIES, Checkpoint, Journal, KeeperError, Layout, loss_mark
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
        if condition is Condition.UNREADABLE and not request.may_discard:
            raise KeeperError(
                "its snapshot cannot be read, and so cannot be kept. Ask again with --discard-unreadable."
            )
        is_good = found.state == "good"
        journal = _copied(journal, found, "replaced", file, now) if is_good else _discarded(journal, found, file, now)
        journal = replace(journal.adding(replace(request.outcome, number=0, time=now)), request=None, is_replacing=True)
    elif condition.is_whole:
        if journal.image != image:
            journal = _copied(journal, found, "deploy", file, now)
        elif not _is_kept(found, journal.last_good):
            journal = _copied(journal, found, "boot", file, now)
    elif condition is Condition.FOREIGN:
        raise KeeperError(f"the stored object is not a World Engine snapshot. {_WAYS_OUT}.")
    elif condition is Condition.UNREADABLE:
        raise KeeperError(f"its snapshot cannot be read. {_WAYS_OUT}, with --discard-unreadable.")
    elif condition is Condition.LOST and (good := journal.last_good):
        journal = _before_overwriting(journal, found, file, now)
        if found.state != "wiped":  # A wipe follows a boot's copy. Here, all that was saved since the last is lost.
            journal = replace(journal.adding(loss_mark(now, now - good.time)), is_replacing=True)
        return journal, "put back"
    elif condition is Condition.RUINED:
        raise KeeperError(f"neither its snapshot nor any checkpoint is whole. {_WAYS_OUT}.")
    elif not journal.has_history:
        journal = journal.adding(Checkpoint("new", now))
    journal = moved(replace(journal, image=image), journal.layouts.get(image, journal.layout))
    journal = replace(journal, has_booted=True, is_unproven=bool(journal.last_good) and not journal.is_replacing)
    return journal, "look again" if journal.is_replacing else "start"


def at_move(journal: Journal, given: Snapshot, there: Snapshot, may_adopt: bool) -> Literal["bring", "adopt", "leave"]:
    """Something has saved under the other name, where `there` was before our engine started, and not under ours."""
    if given.state != "good":
        return (
            "bring" if there.state == "good" and any(each.kind == "reset" for each in journal.checkpoints) else "adopt"
        )
    if there.time <= max([given.time, *(each.time for each in journal.checkpoints)]):
        return "bring"
    # A world that is newer than any of ours is another organization's, or ours if it moved before it had a keeper.
    return "adopt" if may_adopt else "leave"


def moved(journal: Journal, layout: Layout, has_world: bool = True) -> Journal:
    """The present image keeps its world there. If we have one, the next boot takes it there."""
    others = [(image, each) for image, each in journal.layouts.items() if image != journal.image]
    layouts = dict([*others, (journal.image, layout)][-_REMEMBERED_IMAGES:])
    is_replacing = journal.is_replacing or (has_world and layout != journal.layout)
    return replace(journal, layout=layout, layouts=layouts, is_replacing=is_replacing, is_unproven=False)


def without_copy(journal: Journal, copy: Checkpoint, found: Snapshot, now: int) -> Journal:
    """That copy turned out not to be whole, so the world falls back to the one before it, unless `found` is as far."""
    checkpoints = tuple(replace(it, kind="damaged") if it.file == copy.file else it for it in journal.checkpoints)
    is_replacing = journal.is_replacing and not (found.state == "good" and found.tick >= copy.tick)
    journal = replace(journal, checkpoints=checkpoints, is_replacing=is_replacing)
    return journal.adding(loss_mark(now, copy.time - journal.last_good.time if journal.last_good else 0))


def with_loss(journal: Journal, time: int, seconds: float) -> Journal:
    """Marks it once, however often this is tried."""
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
    needed = {wanted, journal.last_good and journal.last_good.file, journal.request and journal.request.outcome.file}
    dropped, freed = set[str](), 0
    for file in [each for each in sizes if each not in needed][: len(sizes) // 2]:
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


def at_schedule(journal: Journal, found: Snapshot, file: str, now: int, stale_after: int) -> tuple[Journal, list[str]]:
    """A checkpoint of a running world, and what about it needs a person."""
    condition, good = assess(journal, found).condition, journal.last_good
    troubles = ["a restore or reset was asked for, and will happen at its next start"] if journal.request else []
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
        alarms = _new_alarms(replace(journal, checkpoints=journal.checkpoints[:-1]))
    return journal, troubles + list(dict.fromkeys(map(_meaning, alarms)))


def at_interval(journal: Journal, found: Snapshot, file: str, now: int) -> Journal:
    """A copy of the newest save, for when its server is lost. Only of a world that has plainly gone forward."""
    is_newer = found.state == "good" and found.tick > (journal.last_good.tick if journal.last_good else 0)
    is_settled = journal.has_booted and not (journal.is_replacing or journal.is_unproven)
    return _copied(journal, found, "recent", file, now) if is_newer and is_settled else journal


def is_unknown(journal: Journal, found: Snapshot) -> bool:
    """Whether the store knows nothing of the world, so that it is either new or has been lost with the store."""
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


def _is_same(found: Snapshot, checkpoint: Checkpoint | None) -> bool:
    if checkpoint and not checkpoint.sha256:  # One of 0.1.0's.
        return (found.tick, found.size) == (checkpoint.tick, checkpoint.size)
    return bool(checkpoint and found.sha256 == checkpoint.sha256)


def _is_kept(found: Snapshot, checkpoint: Checkpoint | None) -> bool:
    return bool(checkpoint and checkpoint.kind != "recent" and _is_same(found, checkpoint))


def _copy(found: Snapshot, kind: str, file: str, image: str, now: int) -> Checkpoint:
    return Checkpoint(kind, found.time or now, 0, found.tick, found.size, found.format, image, file, found.sha256)


def _copied(journal: Journal, found: Snapshot, kind: str, file: str, now: int) -> Journal:
    good, image = journal.last_good, journal.image
    if good and _is_same(found, good):
        image, file = good.image, good.file if good.sha256 else file
    elif good and found.tick < good.tick:
        journal = journal.adding(Checkpoint("rewound", now))
    return journal.adding(_copy(found, kind, file, image, now))


def _discarded(journal: Journal, found: Snapshot, file: str, now: int) -> Journal:
    """Nothing is overwritten before a copy of it is kept, unless it holds nothing."""
    if found.state in ("wiped", "absent", "unreadable") or not found.size:
        return journal
    return journal.adding(_copy(found, "discarded", file, "", now))


def _before_overwriting(journal: Journal, found: Snapshot, file: str, now: int) -> Journal:
    is_kept = any(_is_same(found, each) for each in journal.checkpoints if each.kind != "damaged")
    return journal if is_kept else _discarded(journal, found, file, now)
