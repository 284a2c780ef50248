"""`worldstack snapshot`: saved worlds."""

from dataclasses import asdict
from typing import Annotated

import typer

from worldstack.cli.common import (
    Format,
    FormatOption,
    Instance,
    Stack,
    Yes,
    confirm,
    deployed,
    note,
    print_json,
    print_table,
)
from worldstack.errors import WorldstackError, warn
from worldstack.operations.checkpoints import listed, parse_target

commands = typer.Typer(help="List, back up, restore, reset and fork saved worlds.", no_args_is_help=True)

Discard = Annotated[
    bool, typer.Option("--discard-unreadable", help="Go ahead even if the present world cannot be read and kept.")
]

_ALL = (None, "*")
_KEPT = "What is there now is kept as a checkpoint."


@commands.command("list")
def list_checkpoints(stack: Stack, instance: Instance = None, output: FormatOption = Format.TEXT) -> None:
    """Show the checkpoints, oldest first. Those without a size are marks, and hold no world."""
    game = deployed(stack)
    from worldstack.operations.keepers import open_keepers

    names = game.select(instance) if instance else None  # Without one, also instances that have been removed.
    with open_keepers(game) as keepers:
        found = [each for each in listed(keepers.report()) if not names or each.instance in names]
    if output is Format.JSON:
        print_json(list(map(asdict, found)))
        return
    rows = [
        (
            each.instance,
            str(each.number),
            f"{each.time:%Y-%m-%dT%H:%M:%SZ}",
            each.kind,
            *((str(each.tick), f"{each.size:,}", each.image or "?") if each.size else "---"),
        )
        for each in found
    ]
    print_table([("INSTANCE", "NUMBER", "TIME", "KIND", "TICK", "BYTES", "SAVED BY"), *rows])


@commands.command()
def backup(
    stack: Stack,
    to: Annotated[str, typer.Option(help="A folder, or s3://bucket/prefix.")],
    instance: Instance = None,
) -> None:
    """Write the worlds to one archive, and print where it is. Without INSTANCE, add the provisioned database."""
    game = deployed(stack)
    from worldstack.operations.backups import back_up
    from worldstack.operations.keepers import open_keepers

    names = game.select(instance)
    if game.plan.world.config_db:
        warn(f'Service "{game.plan.world.config_db.id}" is the game\'s own database, and is not in the backup.')
    with open_keepers(game) as keepers:
        print(back_up(keepers, names, to, with_database=instance in _ALL, report=note))


@commands.command()
def restore(
    stack: Stack,
    instance: Instance = None,
    to: Annotated[str | None, typer.Option(help="A checkpoint's number, or a time such as 2026-03-01T14:30Z.")] = None,
    archive: Annotated[str | None, typer.Option("--from", help="A backup: a file, or s3://bucket/key.")] = None,
    discard: Discard = False,
    yes: Yes = False,
) -> None:
    """Put worlds back. Each instance restarts. If this is interrupted, run it again."""
    if bool(to) == bool(archive):
        raise WorldstackError("Give either --to, with a checkpoint's number or a time, or --from, with a backup.")
    target, game = parse_target(to) if to else None, deployed(stack)
    from worldstack.operations import backups, restoring
    from worldstack.operations.keepers import open_keepers

    names = game.select_to_replace(instance)
    if target is not None:
        with open_keepers(game, discard) as keepers:
            chosen = restoring.checkpoints_to_restore(keepers, names, target)
            lines = [
                f"{each.instance} goes back to tick {each.tick}, of {each.time:%Y-%m-%d %H:%M:%S} UTC."
                for each in chosen
            ]
            confirm("\n".join([*lines, _KEPT]), yes)
            return restoring.restore(keepers, chosen, note)
    with backups.open_backup(str(archive)) as found:
        index = found.index
        names = _in_both(names, list(index.worlds), "the backup", all_wanted=instance in _ALL)
        with_database = bool(instance in _ALL and index.database)
        if with_database and not game.plan.helpers.db:
            warn(f"The backup's database is not restored, as stack {stack} provisions none.")
        if empty := [name for name in names if not index.worlds[name].size]:
            warn(f"The backup has no saved world for {', '.join(empty)}, which would start empty.")
        what = ", ".join(names) + (" and the database" if with_database and game.plan.helpers.db else "")
        origin = f"{index.organization}/{index.project}, stack {index.stack}, at {index.created:%Y-%m-%d %H:%M:%S} UTC"
        confirm(f"This replaces {what} in stack {stack} with the backup of {origin}.\n{_KEPT}", yes)
        with open_keepers(game, discard) as keepers:
            return backups.restore_backup(keepers, found, names, with_database, note)


@commands.command()
def reset(stack: Stack, instance: Instance = None, discard: Discard = False, yes: Yes = False) -> None:
    """Start worlds afresh, on purpose."""
    game = deployed(stack)
    from worldstack.operations import restoring
    from worldstack.operations.keepers import open_keepers

    names = game.select_to_replace(instance)
    confirm(f"This starts {', '.join(names)} in stack {stack} empty.\n{_KEPT}", yes)
    with open_keepers(game, discard) as keepers:
        restoring.reset(keepers, names, note)


@commands.command()
def fork(
    stack: Stack,
    source: Annotated[str, typer.Option("--from", help="The stack to copy from. It is only read.")],
    instance: Instance = None,
    discard: Discard = False,
    yes: Yes = False,
) -> None:
    """Copy another stack's worlds into STACK."""
    if source == stack:
        raise WorldstackError("--from names the same stack. To go back in time, use `worldstack snapshot restore`.")
    game, origin = deployed(stack), deployed(source)
    from worldstack.operations import restoring
    from worldstack.operations.keepers import open_keepers

    names = _in_both(game.select_to_replace(instance), origin.instances, f"stack {source}", all_wanted=instance in _ALL)
    confirm(f"This replaces {', '.join(names)} in stack {stack} with the worlds of stack {source}.\n{_KEPT}", yes)
    with open_keepers(origin) as reading, open_keepers(game, discard) as writing:
        restoring.fork(reading, writing, names, note)


@commands.command()
def cancel(stack: Stack, instance: Instance = None) -> None:
    """Withdraw a restore or reset that is still waiting for its instance to start."""
    game = deployed(stack)
    from worldstack.operations.keepers import open_keepers

    with open_keepers(game) as keepers:
        keepers.withdraw(game.select(instance), anyones=True)


def _in_both(here: list[str], there: list[str], source: str, all_wanted: bool) -> list[str]:
    if not (shared := [name for name in here if name in there]):
        raise WorldstackError(f"There is no world for {', '.join(here)} in {source}, which has {', '.join(there)}.")
    if untouched := [name for name in here if name not in there]:
        warn(f"There is no world for {', '.join(untouched)} in {source}, so they are left as they are.")
    if all_wanted and (unused := [name for name in there if name not in here]):
        warn(f"This stack does not run {', '.join(unused)}, so those worlds are left out.")
    return shared
