"""Looking inside saved worlds. They are read in the cluster, and only the answer comes back. A zip is read here.

A save is named as `now`, a checkpoint's number, a time, a backup's ID, `latest` for the last backup, or a zip.
"""

import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from shutil import copyfileobj
from typing import IO

from worldstack.errors import WorldstackError
from worldstack.keeper.formats.backups import INDEX
from worldstack.keeper.formats.inspection import (
    BACKUP,
    CHECKPOINT,
    NOW,
    ZIP_ON_INPUT,
    WorldChanges,
    WorldContents,
)
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.inspection import changes, search
from worldstack.keeper.inspection.saves import open_zipped
from worldstack.operations.deployed import Deployed, means_all
from worldstack.operations.keeper_client import KeeperClient, keeper_client
from worldstack.operations.snapshots.checkpoints import choose_checkpoint, list_checkpoints, parse_time
from worldstack.operations.snapshots.stored_backups import (
    backups_if_readable,
    find_backup,
    is_backup_nearer,
    names_a_stored_backup,
    names_a_time,
)
from worldstack.operations.snapshots.zips import Backup, open_backup

_MAX_LIMIT = 1000
_MAX_TEXT = 1000
_NUMBER = re.compile(r"[0-9]{1,7}")
"""Eight digits are a backup's ID."""


def show(game: Deployed, instance: str | None, save: str, find: str | None, limit: int) -> list[WorldContents]:
    text = _checked_search(find, limit)
    if _names_a_zip(save):
        with open_backup(save) as backup:
            return show_zipped(backup, _instances_in(backup, instance), text, limit)
    with keeper_client(game) as keeper:
        names = _names_in_store(keeper, game.select(instance), save)
        return keeper.show({each: [name] for each, name in names.items()}, text, limit)


def show_zipped(backup: Backup, instances: Sequence[str], text: str = "", limit: int = 0) -> list[WorldContents]:
    found = []
    for instance in instances:
        with _as_our_error(instance):
            found.append(search.show(instance, open_zipped(backup.archive, instance), text, limit))
    return found


def diff(
    game: Deployed, instance: str | None, before: str, after: str, find: str | None, limit: int
) -> list[WorldChanges]:
    text = _checked_search(find, limit)
    if _names_a_zip(before) and _names_a_zip(after):
        with open_backup(before) as old, open_backup(after) as new:
            return [_diff_zipped(old, new, each, text, limit) for each in _instances_in(old, instance)]
    instances = game.select(instance)
    zips = [save for save in (before, after) if _names_a_zip(save)]
    with _worlds_of_zip(zips, instances) as zipped, keeper_client(game) as keeper:
        old_names = _names_in_store(keeper, instances, before)
        new_names = _names_in_store(keeper, instances, after)
        return keeper.diff({each: [old_names[each], new_names[each]] for each in instances}, text, limit, zipped)


def _diff_zipped(old: Backup, new: Backup, instance: str, text: str, limit: int) -> WorldChanges:
    with _as_our_error(instance):
        before = open_zipped(old.archive, instance)
        return changes.diff(instance, before, open_zipped(new.archive, instance), text, limit)


def _checked_search(find: str | None, limit: int) -> str:
    if not 0 <= limit <= _MAX_LIMIT:
        raise WorldstackError(f"The limit is {limit}, and must be from 0 to {_MAX_LIMIT}.")
    if find is None:
        return ""
    if not 0 < len(find) <= _MAX_TEXT:
        raise WorldstackError(f"The text to find has {len(find)} characters, and must have from 1 to {_MAX_TEXT}.")
    try:
        find.encode()
    except UnicodeEncodeError:
        raise WorldstackError("The text to find is not UTF-8, which a world's text always is.") from None
    return find


def _names_a_zip(save: str) -> bool:
    return not (save == NOW or _NUMBER.fullmatch(save) or names_a_stored_backup(save))


def _names_in_store(keeper: KeeperClient, instances: Sequence[str], save: str) -> dict[str, str]:
    """What the keeper calls that save of each instance."""
    if save == NOW:
        return dict.fromkeys(instances, NOW)
    if _names_a_zip(save):
        return dict.fromkeys(instances, ZIP_ON_INPUT)
    if _NUMBER.fullmatch(save):
        if len(instances) > 1:
            raise WorldstackError("Each instance numbers its own checkpoints. Name one instance, or give a time.")
        checkpoints = list_checkpoints(keeper.read_store().worlds)
        return {each: f"{CHECKPOINT}{choose_checkpoint(checkpoints, each, int(save)).number}" for each in instances}

    if not names_a_time(save):
        return dict.fromkeys(instances, f"{BACKUP}{find_backup(keeper.backups(), save).id}")

    time = parse_time(save)
    checkpoints = list_checkpoints(keeper.read_store().worlds)
    backups = backups_if_readable(keeper)
    names = {}
    for instance in instances:
        if is_backup_nearer(backups, [each for each in checkpoints if each.instance == instance], time):
            names[instance] = f"{BACKUP}{find_backup(backups, time).id}"
        else:
            names[instance] = f"{CHECKPOINT}{choose_checkpoint(checkpoints, instance, time).number}"
    return names


def _instances_in(backup: Backup, instance: str | None) -> list[str]:
    worlds = list(backup.index.worlds)
    if instance is None or means_all(instance):
        return worlds
    if not instance.endswith("-*"):
        return [instance]
    shard = re.escape(instance.removesuffix("-*"))
    return [each for each in worlds if re.fullmatch(rf"{shard}(-\d+)?", each)] or [instance]


@contextmanager
def _worlds_of_zip(places: Sequence[str], instances: Sequence[str]) -> Iterator[IO[bytes] | None]:
    """If a zip is named, a copy of it to send to the cluster, which has only these worlds."""
    if not places:
        yield None
        return
    with open_backup(places[0]) as backup, tempfile.TemporaryFile() as copy:
        members = backup.index.only(instances, with_database=False).members
        with zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name in (INDEX, *(member.file for member in members)):
                with backup.archive.open(name) as source, archive.open(name, "w") as target:
                    copyfileobj(source, target)
        yield copy


@contextmanager
def _as_our_error(instance: str) -> Iterator[None]:
    try:
        yield
    except KeeperError as error:
        raise WorldstackError(f"{instance}: {error}.") from None
