"""What is wrong with a stored world, and the command that mends it."""

import time

from worldstack.keeper.checkpoints.health import Condition, Health, assess, describe_loss, unsaved_seconds
from worldstack.keeper.formats.status import KeeperStatus, Sickness
from worldstack.operations.deployed import Deployed
from worldstack.operations.keeper_client import StoredWorld
from worldstack.operations.status.trouble import Trouble

_USUAL_CONDITIONS = (Condition.NEW, Condition.GOOD, Condition.UNPROVEN)
_LOSS_SECONDS = 1800
"""A loss is shown for as long as its alert fires."""


def needs_restore(world: StoredWorld) -> bool:
    """Whether no pod will start on it."""
    condition = assess(world.journal, world.snapshot).condition
    return condition in (Condition.FOREIGN, Condition.UNREADABLE, Condition.RUINED)


def world_troubles(game: Deployed, name: str, world: StoredWorld, is_up: bool, has_slept: bool) -> list[Trouble]:
    troubles = []
    if world.keeper:
        troubles += _sicknesses(game, name, world.keeper)
    if world.is_journal_damaged:
        what = "has a damaged journal, so it takes no checkpoints and is not handed over."
        return [*troubles, Trouble(name, what, f"worldstack snapshot repair {game.name} {name}")]

    now = int(time.time())
    if world.journal.request:
        what = "has a restore or reset that is not done yet, and waits for its next start. Run it again, or:"
        troubles.append(Trouble(name, what, f"worldstack snapshot cancel {game.name} {name}"))
    elif not game.is_stopped(name):
        health = assess(world.journal, world.snapshot)
        troubles += _snapshot_troubles(game, name, world, health, is_up and not has_slept)
        if health.condition in _USUAL_CONDITIONS and not has_slept:
            troubles += _saving_troubles(game, name, world, now)

    loss = world.journal.last_loss
    if loss and now - loss.time < _LOSS_SECONDS:
        what = f"{describe_loss(loss.lost_seconds)}, {max(0, now - loss.time):,} s ago. Nothing brings that back."
        keeper = world.keeper
        if keeper and keeper.last_crash and not keeper.crash_trouble and keeper.seconds_since_crash < _LOSS_SECONDS:
            what += f" Its last crash: {keeper.last_crash}"
        troubles.append(Trouble(name, what, f"worldstack snapshot list {game.name} {name}"))
    return troubles


def _sicknesses(game: Deployed, name: str, keeper: KeeperStatus) -> list[Trouble]:
    read_log = f"worldstack logs {game.name} {name}"
    troubles = []
    for sickness, what in keeper.sicknesses.items():
        remedy = read_log
        if sickness is Sickness.CRASHED and game.plan.game.has_gate:
            remedy = f"worldstack block {game.name} COMMAND    # if a player's command causes it"
        troubles.append(Trouble(name, what, remedy))
    return troubles


def _snapshot_troubles(game: Deployed, name: str, world: StoredWorld, health: Health, is_up: bool) -> list[Trouble]:
    condition, best = health
    if best:
        source = f"--to {best.number}"
    elif game.plan.game.has_backups:
        source = "--from latest"
    else:
        source = "--from BACKUP.zip"
    restore = f"worldstack snapshot restore {game.name} {name} {source}"

    if condition is Condition.FOREIGN:
        return [Trouble(name, "has a stored object that is not a World Engine snapshot.", restore)]
    if condition is Condition.UNREADABLE:
        return [Trouble(name, "has a snapshot that cannot be read.", f"{restore} --discard-unreadable")]
    if condition is Condition.RUINED:
        what = "has neither a whole snapshot nor a whole checkpoint. With no backup, only `snapshot reset` starts it."
        return [Trouble(name, what, restore)]
    if condition in (Condition.LOST, Condition.REJECTED):
        if not (best and is_up):
            return []
        what = "has a snapshot that is not its world, which its keeper will put back."
        return [Trouble(name, what, f"worldstack restart {game.name} {name}")]
    if condition is Condition.SHRUNK:
        return [Trouble(name, "came up much smaller than it was. If that is meant, restart it. If not:", restore)]
    if condition is Condition.WENT_BACK and best:
        return [Trouble(name, f"is at tick {world.snapshot.tick}, though it was at {best.tick} before.", restore)]
    return []


def _saving_troubles(game: Deployed, name: str, world: StoredWorld, now: int) -> list[Trouble]:
    """For a world whose keeper does not answer, or cannot tell since it does not know the world's pace."""
    if world.keeper and (world.keeper.save_trouble or world.keeper.is_stalled):
        return []
    has_run = world.snapshot.time or world.journal.checkpoints
    unsaved = unsaved_seconds(world.journal, world.snapshot, now) if has_run else 0
    if world.keeper and game.may_sleep(name):
        unsaved = min(unsaved, now - world.keeper.woke_at)
    if unsaved > game.plan.game.snapshots.checkpoints.stale_after:
        return [Trouble(name, f"has not saved for {unsaved} s.", f"worldstack logs {game.name} {name}")]
    return []
