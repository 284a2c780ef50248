"""Backups as files: a zip of a stack's worlds and its own database, with an index of their checksums."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from worldstack.cluster.api.execute import checksum
from worldstack.errors import WorldstackError, refuse
from worldstack.keeper.formats.backups import DATABASE, INDEX, VERSION, Member
from worldstack.operations.keepers import Keepers
from worldstack.operations.snapshots import places
from worldstack.operations.snapshots.restoring import replace_worlds, restart_with_database
from worldstack.progress import Report

MAX_INDEX_BYTES, MAX_WORLD_BYTES = 16 << 20, 2 << 30
"""The second is protobuf's own limit."""


class _Versioned(BaseModel):
    version: int


class Index(_Versioned):
    created: datetime
    stack: str
    organization: str
    project: str
    worlds: dict[str, Member]
    database: Member | None = None

    @property
    def has_a_world(self) -> bool:
        return any(member.size for member in self.worlds.values())


@dataclass(frozen=True)
class Backup:
    """One whose every checksum has been found right."""

    index: Index
    archive: zipfile.ZipFile


def back_up(keepers: Keepers, instances: Sequence[str], place: str, with_database: bool, report: Report) -> str:
    """Write a backup into a folder or under an s3:// prefix, one world at a time, and return where it is."""
    game, now = keepers.game, datetime.now(UTC).replace(microsecond=0)
    world, server = game.plan.world, game.database
    index = Index(
        version=VERSION, created=now, stack=game.name, organization=world.organization, project=world.project, worlds={}
    )
    problems: list[str] = []
    name = f"{world.project}-{game.name}-{now:%Y%m%dT%H%M%SZ}.zip"
    with (
        places.writing(place, name) as path,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for instance in instances:
            with tempfile.TemporaryFile() as content:
                try:
                    keepers.export(instance, content)
                except WorldstackError as error:  # One damaged world must not cost the others their backup.
                    problems.append(f"{instance} is not in it. {error}")
                    continue
                index.worlds[instance] = _add(archive, f"worlds/{instance}", content, game.image(instance))
            report(f"Backed up {instance}" if index.worlds[instance].size else f"{instance} has no saved world")
        if server and with_database:
            with tempfile.TemporaryFile() as content:
                server.dump(content)
                index.database = _add(archive, DATABASE, content, server.image)
            report("Backed up the database")
        if not index.has_a_world:
            problems.append(
                f"No world of stack {game.name} is in it. `worldstack status {game.name}` shows their saves."
            )
        if not index.has_a_world and not index.database:
            refuse("No backup was written", problems)
        archive.writestr(INDEX, index.model_dump_json(indent=2))
        archive.close()
        _verified_index(path, name)
    refuse(where := f"{place.rstrip('/')}/{name}", problems)
    return where


@contextmanager
def open_backup(place: str, shown_as: str = "") -> Iterator[Backup]:
    with places.reading(place) as path:
        index = _verified_index(path, place := shown_as or place)
        if not index.has_a_world and not index.database:
            raise WorldstackError(f"{place}: holds no world. To start afresh, use `worldstack snapshot reset`.")
        with zipfile.ZipFile(path) as archive:
            yield Backup(index, archive)


def restore_backup(
    keepers: Keepers, backup: Backup, instances: Sequence[str], with_database: bool, report: Report
) -> None:
    index = backup.index

    def ask(instance: str) -> None:
        with backup.archive.open((member := index.worlds[instance]).file) as content:
            keepers.request(instance, world=content if member.size else None, image=member.image)

    with backup.archive.open(index.database.file) if with_database and index.database else nullcontext() as dump:
        replace_worlds(
            keepers, instances, ask, report, partial(restart_with_database, keepers, instances, dump, report)
        )


def _require_plain(archive: zipfile.ZipFile) -> None:
    """By its directory alone, before anything is unpacked. No member unpacks to more than that says."""
    for each in archive.infolist():
        limit = {INDEX: MAX_INDEX_BYTES, DATABASE: max(MAX_WORLD_BYTES, 100 * each.compress_size)}.get(
            each.filename, MAX_WORLD_BYTES
        )
        if each.flag_bits & 1:
            raise zipfile.BadZipFile(f"{each.filename} is encrypted; unpack it, and zip it again without a password")
        if each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile(f"{each.filename} is packed by method {each.compress_type}, not by deflate")
        if each.file_size > limit:
            raise zipfile.BadZipFile(
                f"{each.filename} unpacks to {each.file_size:,} bytes, over the limit of {limit:,}"
            )


def _add(archive: zipfile.ZipFile, name: str, content: IO[bytes], image: str) -> Member:
    member = Member(file=name, size=content.tell(), sha256=checksum(content), image=image)
    with archive.open(name, "w", force_zip64=True) as entry:
        shutil.copyfileobj(content, entry)
    return member


def _verified_index(path: Path, place: str) -> Index:
    path.open("rb").close()  # A file that cannot be read is not a damaged one.
    try:
        with zipfile.ZipFile(path) as archive:
            _require_plain(archive)
            text = archive.read(INDEX)
            if _Versioned.model_validate_json(text).version > VERSION:
                raise WorldstackError(f"{place}: was written by a newer worldstack. Upgrade to restore it.")
            index = Index.model_validate_json(text)
            for member in filter(None, [*index.worlds.values(), index.database]):
                if archive.getinfo(member.file).file_size != member.size:
                    raise zipfile.BadZipFile(f"{member.file} has another size than its index says")
                with archive.open(member.file) as content:
                    if checksum(content) != member.sha256:
                        raise zipfile.BadZipFile(f"{member.file} does not match its checksum")
            return index
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        NotImplementedError,
        UnicodeError,
        OSError,
        ValidationError,
    ) as error:
        reason = "its index is not valid" if isinstance(error, ValidationError) else error
        raise WorldstackError(
            f"{place}: is cut short, damaged or not a backup ({reason}). Nothing was restored."
        ) from None
