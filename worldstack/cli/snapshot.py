"""`worldstack snapshot`: saved worlds."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from worldstack.cli.common import (
    ConfigFile,
    Force,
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
from worldstack.keeper.formats.backups import StoredBackup, shown_time
from worldstack.operations.snapshots.checkpoints import ListedCheckpoint, listed, parse_target

if TYPE_CHECKING:
    from worldstack.operations.deployed import Deployed
    from worldstack.operations.keepers import Keepers
    from worldstack.operations.snapshots.backups import Backup

commands = typer.Typer(help="List, back up, restore, reset, fork and repair saved worlds.", no_args_is_help=True)

Discard = Annotated[
    bool, typer.Option("--discard-unreadable", help="Go ahead even if the present world cannot be read and kept.")
]

_ALL = (None, "*")
_DATABASE_STAYS = "The database stays as it is now, so it may not match these worlds."


@commands.command("list")
def list_checkpoints(
    stack: Stack,
    instance: Instance = None,
    output: FormatOption = Format.TEXT,
    only_backups: Annotated[
        bool, typer.Option("--backups", help="Only the backups. JSON has one kind or the other.")
    ] = False,
    config: ConfigFile = None,
) -> None:
    """Show the checkpoints and the backups, oldest first. A checkpoint without a size is a mark, and holds no world."""
    game = deployed(stack, config)
    from worldstack.operations.keepers import open_keepers

    names = game.select(instance) if instance else None  # Without one, also instances that have been removed.
    with open_keepers(game) as keepers:
        if only_backups:
            return _print_backups(keepers.backups(), output)
        stored = {name: each for name, each in keepers.report().items() if not names or name in names}
        for name in [name for name, each in stored.items() if each.is_journal_damaged]:
            warn(f"The journal of {name} is damaged. `worldstack snapshot repair {stack} {name}` mends it.")
        found = listed(stored)
        if output is Format.JSON:
            return print_json(list(map(asdict, found)))
        _print_checkpoints(found)
        if backups := _readable_backups(keepers):
            print()
            _print_backups(backups, output)
    return None


def _readable_backups(keepers: "Keepers") -> list[StoredBackup]:
    """A backup store that is away must not keep anyone from the checkpoints."""
    try:
        return keepers.backups()
    except WorldstackError as error:
        warn(f"The backups cannot be listed. {error}")
        return []


def _print_backups(backups: Sequence[StoredBackup], output: Format) -> None:
    if output is Format.JSON:
        return print_json([asdict(each) | {"time": shown_time(each.time)} for each in backups])
    rows = [(each.id, shown_time(each.time), "backup", f"{each.size:,}", each.history) for each in backups]
    return print_table([("BACKUP", "TIME", "KIND", "BYTES", "HISTORY"), *rows])


def _print_checkpoints(found: Sequence[ListedCheckpoint]) -> None:
    rows = [
        (
            each.instance,
            str(each.number),
            f"{each.time:%Y-%m-%dT%H:%M:%SZ}",
            f"{each.kind}, up to {each.lost_seconds:,} s" if each.lost_seconds else each.kind,
            *((str(each.tick), f"{each.size:,}", each.image or "?") if each.size else "---"),
        )
        for each in found
    ]
    print_table([("INSTANCE", "NUMBER", "TIME", "KIND", "TICK", "BYTES", "SAVED BY"), *rows])


@commands.command()
def backup(
    stack: Stack,
    to: Annotated[str | None, typer.Option(help="Write a zip to this folder, or s3://bucket/prefix.")] = None,
    instance: Instance = None,
    config: ConfigFile = None,
) -> None:
    """Take a backup now, into the tier's store, and print its ID. A zip of one INSTANCE has no database."""
    game = deployed(stack, config)
    from worldstack.operations.keepers import open_keepers
    from worldstack.operations.snapshots.backups import back_up
    from worldstack.operations.snapshots.stored_backups import back_up_now

    if to is None and instance not in _ALL:
        raise WorldstackError("A backup in the tier's store holds every instance. For only some, give --to.")
    if to is None:
        return print(back_up_now(game, note))
    with open_keepers(game) as keepers:
        return print(back_up(keepers, game.select(instance), to, with_database=instance in _ALL, report=note))


@commands.command()
def restore(
    stack: Stack,
    instance: Instance = None,
    to: Annotated[str | None, typer.Option(help="A checkpoint's number, or a time such as 2026-03-01T14:30Z.")] = None,
    archive: Annotated[
        str | None, typer.Option("--from", help="A backup: its ID, a time or `latest`; or a zip's path or s3:// URL.")
    ] = None,
    discard: Discard = False,
    yes: Yes = False,
    config: ConfigFile = None,
    force: Force = False,
) -> None:
    """Put worlds back. Each instance restarts. If this is interrupted, run it again."""
    if bool(to) == bool(archive):
        raise WorldstackError("Give either --to, with a checkpoint's number or a time, or --from, with a backup.")
    target, game = parse_target(to) if to else None, deployed(stack, config)
    from worldstack.operations.keepers import open_keepers
    from worldstack.operations.snapshots import backups, restoring
    from worldstack.operations.snapshots.stored_backups import find_backup, names_a_backup, open_stored

    names, is_all = game.select_to_replace(instance), instance in _ALL
    with open_keepers(game, discard, force) as keepers:
        if archive and (Path(archive).exists() or not names_a_backup(archive)):
            return _restore_backup(keepers, backups.open_backup(archive), names, is_all, is_all, yes)
        if archive:
            stored = find_backup(keepers.backups(), archive)
            return _restore_backup(keepers, open_stored(keepers, stored, names, is_all), names, is_all, is_all, yes)
        assert target is not None
        time = target.timestamp() if isinstance(target, datetime) else 0
        earlier = [each for each in _readable_backups(keepers) if each.time <= time] if time else []
        if earlier and isinstance(target, datetime) and not restoring.has_checkpoint_by(keepers, names, target):
            note("No checkpoint is that old, so this goes to a backup.")
            stored = find_backup(earlier, target)
            return _restore_backup(keepers, open_stored(keepers, stored, names, is_all), names, is_all, is_all, yes)
        chosen = restoring.checkpoints_to_restore(keepers, names, target)
        lines = [f"{it.instance} goes back to tick {it.tick}, of {it.time:%Y-%m-%d %H:%M:%S} UTC." for it in chosen]
        lines += game.replacement_notices({it.instance: it.image for it in chosen})
        if game.plan.game.db_dsn:
            lines.append(_DATABASE_STAYS)
        if game.database and earlier:
            lines.append(f"To take both back, to {shown_time(earlier[-1].time)}, use --from {earlier[-1].id} instead.")
        confirm("\n".join([*lines, _kept(game, names, force)]), yes)
        return restoring.restore(keepers, chosen, note)


def _restore_backup(
    keepers: "Keepers",
    opening: AbstractContextManager["Backup"],
    names: list[str],
    is_all: bool,
    wants_database: bool,
    yes: bool,
) -> None:
    from worldstack.operations.snapshots.backups import restore_backup

    game = keepers.game
    with opening as found:
        index = found.index
        names = _in_both(names, list(index.worlds), "the backup", all_wanted=is_all)
        with_database = bool(wants_database and index.database and game.database)
        if wants_database and index.database and not game.database:
            warn(f"The backup's database is not restored, as stack {game.name} provisions none.")
        if empty := [name for name in names if not index.worlds[name].size]:
            warn(f"The backup has no saved world for {', '.join(empty)}, which would start empty.")
        what = ", ".join(names) + " and the database" * with_database
        origin = f"{index.organization}/{index.project}, stack {index.stack}, at {index.created:%Y-%m-%d %H:%M:%S} UTC"
        lines = [f"This replaces {what} in stack {game.name} with the backup of {origin}."]
        lines += game.replacement_notices({name: index.worlds[name].image for name in names})
        confirm(
            "\n".join(
                [
                    *lines,
                    *[_DATABASE_STAYS] * bool(game.plan.game.db_dsn and not with_database),
                    _kept(game, names, keepers.is_forced),
                ]
            ),
            yes,
        )
        restore_backup(keepers, found, names, with_database, note)


@commands.command()
def reset(
    stack: Stack,
    instance: Instance = None,
    discard: Discard = False,
    yes: Yes = False,
    config: ConfigFile = None,
    force: Force = False,
) -> None:
    """Start worlds afresh, on purpose."""
    game = deployed(stack, config)
    from worldstack.operations.keepers import open_keepers
    from worldstack.operations.snapshots import restoring

    names = game.select_to_replace(instance)
    confirm(f"This starts {', '.join(names)} in stack {stack} empty.\n{_kept(game, names, force)}", yes)
    with open_keepers(game, discard, force) as keepers:
        restoring.reset(keepers, names, note)


@commands.command()
def fork(
    stack: Stack,
    source: Annotated[str, typer.Option("--from", help="The stack to copy from. It is only read.")],
    instance: Instance = None,
    stored: Annotated[
        str | None, typer.Option("--backup", help="One of its backups: an ID, a time or `latest`.")
    ] = None,
    with_database: Annotated[bool, typer.Option("--with-database", help="Copy its database too.")] = False,
    discard: Discard = False,
    yes: Yes = False,
    config: ConfigFile = None,
    force: Force = False,
) -> None:
    """Copy another stack's worlds into STACK."""
    if source == stack:
        raise WorldstackError("--from names the same stack. To go back in time, use `worldstack snapshot restore`.")
    game, origin = deployed(stack, config), deployed(source)
    from worldstack.operations.keepers import open_keepers
    from worldstack.operations.snapshots import restoring
    from worldstack.operations.snapshots.stored_backups import find_backup, open_stored

    if lacking := sorted(origin.data_scopes - set(game.plan.sources.settings.data_scopes)):
        raise WorldstackError(
            f"Stack {source} holds data of scope {', '.join(lacking)}, which stack {stack} may not. "
            "Nothing was copied. If it may, add that to its data_scopes."
        )
    names, is_all = game.select_to_replace(instance), instance in _ALL
    if with_database and (lacking := [each.name for each in (origin, game) if not each.database]):
        raise WorldstackError(f"--with-database: stack {lacking[0]} runs no database of its own.")
    with open_keepers(origin) as reading, open_keepers(game, discard, force) as writing:
        if stored:
            opening = open_stored(reading, find_backup(reading.backups(), stored), names, with_database)
            return _restore_backup(writing, opening, names, is_all, with_database, yes)
        names = _in_both(names, origin.instances, f"stack {source}", all_wanted=is_all)
        what = ", ".join(names) + " and the database" * with_database
        lines = [f"This replaces {what} in stack {stack} with the worlds of stack {source}."]
        lines += game.replacement_notices({name: origin.image(name) for name in names})
        if game.plan.game.db_dsn and not with_database:
            lines.append(_DATABASE_STAYS + " --with-database copies it too." * bool(origin.database and game.database))
        confirm("\n".join([*lines, _kept(game, names, force)]), yes)
        return restoring.fork(reading, writing, names, note, with_database)


@commands.command()
def cancel(stack: Stack, instance: Instance = None, config: ConfigFile = None) -> None:
    """Withdraw a restore or reset that is still waiting for its instance to start."""
    game = deployed(stack, config)
    from worldstack.operations.keepers import open_keepers

    with open_keepers(game) as keepers:
        keepers.withdraw(game.select(instance), anyones=True)


@commands.command()
def repair(stack: Stack, instance: Instance = None, config: ConfigFile = None) -> None:
    """Write a damaged journal anew. Its world runs on, and no checkpoint is removed."""
    game = deployed(stack, config)
    from worldstack.operations.keepers import open_keepers

    with open_keepers(game) as keepers:
        for name in game.select(instance):
            note(f"Repaired the journal of {name}." if keepers.repair(name) else f"The journal of {name} is whole.")


def _kept(game: "Deployed", names: list[str], force: bool) -> str:
    if force:
        return "\n".join(["Its last save is kept as a checkpoint.", *game.force_notices(names)])
    return "What is there now is kept as a checkpoint."


def _in_both(here: list[str], there: list[str], source: str, all_wanted: bool) -> list[str]:
    if not (shared := [name for name in here if name in there]):
        raise WorldstackError(f"There is no world for {', '.join(here)} in {source}, which has {', '.join(there)}.")
    if untouched := [name for name in here if name not in there]:
        warn(f"There is no world for {', '.join(untouched)} in {source}, so they are left as they are.")
    if all_wanted and (unused := [name for name in there if name not in here]):
        warn(f"This stack does not run {', '.join(unused)}, so those worlds are left out.")
    return shared
