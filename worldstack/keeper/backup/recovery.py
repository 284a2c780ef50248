"""Reading backups: to fill what is empty before it starts, and for the commands that people run."""

import json
import shlex
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from worldstack.keeper.backup.restic import Repository
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.backups import DATABASE, INDEX, VERSION, Member, StoredBackup, shown_time
from worldstack.keeper.formats.journal import Checkpoint, KeeperError, Request
from worldstack.keeper.formats.paths import CUT_OFF_DATABASES, INIT_SCRIPT, RECOVERING
from worldstack.keeper.store.base import sha256_of

Say = Callable[[str], object]

# Postgres's image runs this once it has made an empty database, and before it opens its port.
_RESTORE_DUMP = """
restore() {{ pg_restore -U postgres --dbname="$POSTGRES_DB" --clean --if-exists --single-transaction "$@" {dump}; }}
if [ -e {marker} ]; then
  restore || restore --no-owner --no-acl
  rm {marker}
fi
"""


class Contents:
    """The index of a backup of the game."""

    def __init__(self, repository: Repository, backup: str) -> None:
        self._repository, self._backup = repository, backup
        with tempfile.TemporaryFile() as text:
            repository.read(backup, INDEX, text)
            text.seek(0)
            self.index: dict[str, Any] = json.load(text)
        if self.index["version"] > VERSION:
            raise KeeperError(f"backup {backup} was written by a newer worldstack. Upgrade.")
        self.worlds = {name: Member(**each) for name, each in self.index["worlds"].items()}
        self.database = Member(**self.index["database"]) if self.index["database"] else None
        self.lacking: list[str] = self.index["lacking"]
        """What could be read neither from the cluster nor from the backup before."""

    def require(self, name: str) -> None:
        if name in self.lacking:
            raise KeeperError(f"backup {self._backup} could get no copy of it. For an older one, set backups.before.")

    def unpack(self, members: Sequence[Member], folder: Path) -> None:
        if members:
            self._repository.restore(self._backup, folder, *(each.file for each in members))
        for member in members:
            with (folder / member.file).open("rb") as content:
                if sha256_of(content).hex() != member.sha256:
                    raise KeeperError(f"{member.file} in backup {self._backup} does not match its checksum.")

    @contextmanager
    def unpacked(self, members: Sequence[Member]) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            self.unpack(members, Path(folder))
            yield Path(folder)


def recover_world(repository: Repository, keeper: CheckpointRepository, say: Say) -> None:
    if not (backup := repository.to_come_back_from(repository.backups())):
        return
    (contents := Contents(repository, backup.id)).require(keeper.instance)
    if (member := contents.worlds.get(keeper.instance)) and member.size:
        say(_bringing(keeper.instance, backup))
        with contents.unpacked([member]) as folder, (folder / member.file).open("rb") as world:
            keeper.ask(Request(Checkpoint("restored", 0, image=member.image, request=backup.id)), content=world)


def recover_database(repository: Repository, data: Path, say: Say) -> None:
    """Leaves the marker only if the dump is in hand, and no database that has served anyone is in its way."""
    marker, scratch = data.parent / RECOVERING, Path(INIT_SCRIPT).parent
    Path(INIT_SCRIPT).write_text(_RESTORE_DUMP.format(dump=scratch / DATABASE, marker=shlex.quote(str(marker))))
    is_cut_off = marker.exists() and data.exists() and any(data.iterdir())
    if is_cut_off and _may_have_served(data, marker):
        say("the database has been used since a restore of it began, so it stays as it is")
        marker.unlink()
        return
    if (data / "PG_VERSION").exists() and not is_cut_off:
        return
    if not _fetch_dump(repository, scratch, say):
        if is_cut_off:
            raise KeeperError(
                "a restore of the database was cut off, and now no backup has a database. "
                "Check backups.store and backups.before. To start it as it is, set backups = false."
            )
        marker.unlink(missing_ok=True)
        return
    if is_cut_off:
        _set_aside(data, say)
    # An unfinished database that is still in place goes by the marker that it was made under.
    if not (is_cut_off and data.exists()):
        data.parent.mkdir(parents=True, exist_ok=True)
        marker.write_text(str(int(time.time())))


def _fetch_dump(repository: Repository, folder: Path, say: Say) -> bool:
    """Returns whether there is one."""
    backup = repository.to_come_back_from(repository.backups())
    if not backup:
        return False
    contents = Contents(repository, backup.id)
    contents.require(DATABASE)
    if not contents.database:
        return False
    say(_bringing("the database", backup))
    contents.unpack([contents.database], folder)
    return True


def _may_have_served(data: Path, marker: Path) -> bool:
    """A marker proves nothing by itself: it stays on the volume while backups are off, and Postgres runs."""
    control, options = data / "global/pg_control", data / "postmaster.opts"
    identifier = control.read_bytes()[:8] if control.exists() else b""
    # The upper half of a database's system identifier is the time at which initdb made it.
    made = int.from_bytes(identifier, sys.byteorder) >> 32
    began = int(marker.read_text() or marker.stat().st_mtime)  # Release 0.2.0 left it empty.
    if made and made < began:
        return True
    # Every server writes its options at its start. The startup probe renames them for one that it keeps from players.
    if not options.exists():
        return False
    # The image's temporary server has no port, and is not stopped in good order while the marker is there.
    is_temporary = '"listen_addresses="' in options.read_text() and (data / "postmaster.pid").exists()
    return not is_temporary


def _set_aside(data: Path, say: Say) -> None:
    """With no place left it stays. The startup probe then keeps it from players, and asks for a person."""
    for name in CUT_OFF_DATABASES:
        aside = data.parent / name
        if not aside.exists():
            data.rename(aside)
            say(f"what an earlier restore left is now in {aside}, which is yours to delete")
            return


def write_zip(
    repository: Repository, backup: str, instances: Sequence[str], with_database: bool, into: IO[bytes]
) -> None:
    """As `snapshot backup --to` would have written it, had it been given only these."""
    contents = Contents(repository, backup)
    worlds = {name: each for name, each in contents.worlds.items() if name in instances}
    members = [*worlds.values(), *([contents.database] if with_database and contents.database else [])]
    index = contents.index | {"worlds": {name: contents.index["worlds"][name] for name in worlds}}
    with (
        contents.unpacked(members) as folder,
        zipfile.ZipFile(into, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for member in members:
            archive.write(folder / member.file, member.file)
        archive.writestr(INDEX, json.dumps(index | ({} if with_database else {"database": None})))


def _bringing(what: str, backup: StoredBackup) -> str:
    return f"bringing {what} back from backup {backup.id}, of {shown_time(backup.time)}"
