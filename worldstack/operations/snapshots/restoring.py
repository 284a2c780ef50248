"""Replacing worlds. We only leave a request and restart the instance; its keeper does the rest, at boot.

So no writer can be running, nothing is scaled that Pulumi or Argo CD would scale back, and a run that is killed
has either asked or not.
"""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from datetime import datetime
from functools import partial
from typing import IO

from worldstack.errors import WorldstackError
from worldstack.keeper.formats.journal import COPIES
from worldstack.operations.keepers import NEVER_RUN, Keepers
from worldstack.operations.snapshots.checkpoints import ListedCheckpoint, choose, listed
from worldstack.progress import Report


def checkpoints_to_restore(keepers: Keepers, instances: Sequence[str], to: int | datetime) -> list[ListedCheckpoint]:
    if isinstance(to, int) and len(instances) > 1:
        raise WorldstackError("Each instance numbers its own checkpoints. Name one instance, or give a time.")
    found = listed(keepers.report())
    return [choose(found, instance, to) for instance in instances]


def has_checkpoint_by(keepers: Keepers, instances: Sequence[str], time: datetime) -> bool:
    return any(it.instance in instances and it.kind in COPIES and it.time <= time for it in listed(keepers.report()))


def restore(keepers: Keepers, checkpoints: Sequence[ListedCheckpoint], report: Report) -> None:
    numbers = {each.instance: each.number for each in checkpoints}
    replace_worlds(keepers, list(numbers), lambda instance: keepers.request(instance, number=numbers[instance]), report)


def reset(keepers: Keepers, instances: Sequence[str], report: Report) -> None:
    replace_worlds(keepers, instances, keepers.request, report)


def fork(
    source: Keepers, target: Keepers, instances: Sequence[str], report: Report, with_database: bool = False
) -> None:
    def ask(instance: str) -> None:
        with tempfile.TemporaryFile() as world:
            source.export(instance, world)
            target.request(instance, world=world if world.tell() else None, image=source.game.image(instance))

    with tempfile.TemporaryFile() if with_database else nullcontext() as dump:
        if dump and source.game.database:
            source.game.database.dump(dump)
        replace_worlds(target, instances, ask, report, partial(restart_with_database, target, instances, dump, report))


def restart_with_database(keepers: Keepers, instances: Sequence[str], dump: IO[bytes] | None, report: Report) -> None:
    game = keepers.game
    if dump and game.database:
        report("Restoring the database. Once all of it has been sent, that goes on even if this is stopped.")
        report(f"Restored the database. What it replaced is in {game.database.restore(dump)}")
    game.restart(instances, report, keepers.is_forced)


def replace_worlds(
    keepers: Keepers,
    instances: Sequence[str],
    ask: Callable[[str], object],
    report: Report,
    restart: Callable[[], object] | None = None,
) -> None:
    """`ask` makes an instance's request. Nothing restarts until all are made, and success is read from the store."""
    game, has_begun = keepers.game, False
    try:
        for instance in instances:
            ask(instance)
        has_begun = True
        if restart:
            restart()
        else:
            game.restart(instances, report, keepers.is_forced)
    except BaseException as error:
        # A request left behind replaces a world at its next start, however much later that is. But a run that a person
        # stops halfway keeps its requests, so that `status` goes on saying that it is half done.
        is_half_done = has_begun and isinstance(error, KeyboardInterrupt)
        with suppress(WorldstackError):  # Then the store is away, and `status` tells of the requests once it is back.
            if not is_half_done:
                keepers.withdraw(instances)
            done = _outcomes(keepers, instances)[0]
            rest = ", ".join(name for name in instances if name not in done)
            report(f"Replaced: {', '.join(done) or 'no world'}.")
            if rest and is_half_done:
                report(
                    f"Not yet: {rest}, each of which will be at its next start. Run this again to finish, "
                    f"or leave them as they are with `worldstack snapshot cancel {game.name}`."
                )
            elif rest:
                report(f"Left as they were: {rest}.")
        raise
    done, waiting = _outcomes(keepers, instances)
    for instance in filter(game.is_stopped, waiting):
        report(f"{instance} is stopped. Its world will be replaced when it starts.")
    if failed := [name for name in instances if name not in done and not (name in waiting and game.is_stopped(name))]:
        keepers.withdraw(failed)
        raise WorldstackError(
            f"This did not replace {', '.join(failed)}: another command's request took the place of ours, or no keeper "
            f"ran. `worldstack snapshot list {game.name}` shows what happened."
        )


def _outcomes(keepers: Keepers, instances: Sequence[str]) -> tuple[list[str], list[str]]:
    """The instances whose last restore or reset is ours, and those for which ours still waits."""
    stored, done, waiting = keepers.report(), [], []
    for name in instances:
        journal = stored.get(name, NEVER_RUN).journal
        carried_out = [each.request for each in journal.checkpoints if each.kind in ("restored", "reset")]
        if journal.request and journal.request.outcome.request == keepers.request_id:
            waiting.append(name)
        elif carried_out[-1:] == [keepers.request_id]:
            done.append(name)
    return done, waiting
