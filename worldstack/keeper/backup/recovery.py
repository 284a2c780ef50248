"""Reading backups: to fill what is empty before it starts, and for the commands that people run."""

import json
import shlex
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from worldstack.keeper.backup.restic import Repository
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.backups import DATABASE, INDEX, VERSION, Member, StoredBackup, shown_time
from worldstack.keeper.formats.journal import Checkpoint, KeeperError, Request
from worldstack.keeper.formats.paths import INIT_SCRIPT, RECOVERING
from worldstack.keeper.store.base import sha256_of

Say = Callable[[str], object]

# Postgres's image runs this once it has made an empty database, and before it opens its port.
_RESTORE_DUMP = """
restore() {{ pg_restore -U postgres --dbname="$POSTGRES_DB" --clean --if-exists --single-transaction "$@" {dump}; }}
if [ -e {marker} ]; then
  restore || restore --no-owner --no-acl
  rm -rf {marker}.* {marker}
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
    """While the marker is there, the server is not ready, so nothing that it holds can be anyone's work."""
    marker, scratch = data.parent / RECOVERING, Path(INIT_SCRIPT).parent
    Path(INIT_SCRIPT).write_text(_RESTORE_DUMP.format(dump=scratch / DATABASE, marker=shlex.quote(str(marker))))
    if marker.exists():
        shutil.rmtree(data, ignore_errors=True)
        marker.unlink()
    if (data / "PG_VERSION").exists() or not (backup := repository.to_come_back_from(repository.backups())):
        return
    (contents := Contents(repository, backup.id)).require(DATABASE)
    if member := contents.database:
        say(_bringing("the database", backup))
        contents.unpack([member], scratch)
        data.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def recover_volume(repository: Repository, volume: Path, say: Say) -> None:
    marker = volume / RECOVERING
    if (marker.exists() or is_empty(volume)) and (backup := repository.to_come_back_from(repository.backups())):
        say(_bringing("the volume", backup))
        marker.touch()
        repository.restore(backup.id, volume)
    marker.unlink(missing_ok=True)


def is_empty(volume: Path) -> bool:
    return all(each.name == "lost+found" for each in volume.iterdir())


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
