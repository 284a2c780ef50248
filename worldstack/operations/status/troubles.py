"""What is wrong with a stored world, and the command that mends it."""

import time
from dataclasses import dataclass

from worldstack.keeper.checkpoints.health import Condition, assess, describe_loss, unsaved_seconds
from worldstack.operations.deployed import Deployed
from worldstack.operations.keepers import Stored

_OVERDUE_SECONDS = 30
"""An engine may take 20 to find a NATS that has restarted."""
_LOSS_SECONDS = 1800
"""For how long a loss is a trouble, as it is an alert."""


@dataclass(frozen=True)
class Trouble:
    subject: str
    what: str
    remedy: str
    """A command."""


def needs_restore(stored: Stored) -> bool:
    """Whether no pod will start on it."""
    condition = assess(stored.journal, stored.snapshot).condition
    return condition in (Condition.FOREIGN, Condition.UNREADABLE, Condition.RUINED)


def world_troubles(game: Deployed, name: str, stored: Stored, is_up: bool) -> list[Trouble]:
    if stored.is_journal_damaged:
        what = "has a damaged journal, so it takes no checkpoints and is not handed over."
        return [Trouble(name, what, f"worldstack snapshot repair {game.name} {name}")]
    troubles, now = [], int(time.time())
    if stored.journal.request:
        what = "has a restore or reset that is not done yet, and waits for its next start. Run it again, or:"
        troubles.append(Trouble(name, what, f"worldstack snapshot cancel {game.name} {name}"))
    elif not game.is_stopped(name) and (trouble := _snapshot_trouble(game, name, stored, is_up, now)):
        troubles.append(trouble)
    if (loss := stored.journal.last_loss) and now - loss.time < _LOSS_SECONDS:
        what = f"{describe_loss(loss.lost_seconds)}, {max(0, now - loss.time):,} s ago. Nothing brings that back."
        troubles.append(Trouble(name, what, f"worldstack snapshot list {game.name} {name}"))
    return troubles


def _snapshot_trouble(game: Deployed, name: str, stored: Stored, is_up: bool, now: int) -> Trouble | None:
    journal, saved, keeper = stored.journal, stored.snapshot, stored.keeper
    condition, best = assess(journal, saved)
    backup = "--from latest" if game.plan.game.has_backups else "--from BACKUP.zip"
    restore = f"worldstack snapshot restore {game.name} {name} {f'--to {best.number}' if best else backup}"
    if condition is Condition.FOREIGN:
        return Trouble(name, "has a stored object that is not a World Engine snapshot.", restore)
    if condition is Condition.UNREADABLE:
        return Trouble(name, "has a snapshot that cannot be read.", f"{restore} --discard-unreadable")
    if condition is Condition.RUINED:
        what = "has neither a whole snapshot nor a whole checkpoint. With no backup, only `snapshot reset` starts it."
        return Trouble(name, what, restore)
    if condition in (Condition.LOST, Condition.REJECTED):
        what = "has a snapshot that is not its world, which its keeper will put back."
        return Trouble(name, what, f"worldstack restart {game.name} {name}") if best and is_up else None
    if condition is Condition.SHRUNK:
        return Trouble(name, "came up much smaller than it was. If that is meant, restart it. If not:", restore)
    if condition is Condition.WENT_BACK and best:
        return Trouble(name, f"is at tick {saved.tick}, though it was at {best.tick} before.", restore)
    unsaved = unsaved_seconds(journal, saved, now) if saved.time or journal.checkpoints else 0
    if unsaved > game.plan.game.snapshots.checkpoints.stale_after or (
        keeper and keeper.overdue_seconds > _OVERDUE_SECONDS
    ):
        return Trouble(name, f"has not saved for {unsaved} s.", f"worldstack logs {game.name} {name}")
    return None
