"""Taking a backup, and the drill that shows the newest to be whole. Each returns what needs a person."""

import json
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from worldstack.keeper.backup.recovery import Contents
from worldstack.keeper.backup.restic import Repository
from worldstack.keeper.backup.volumes import is_empty, may_be_half_restored
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.backups import DATABASE, GAME, INDEX, VERSION, Member, live_histories, shown_time
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.paths import DUMP_ERROR
from worldstack.keeper.store.base import StoreError, describe_file, sha256_of
from worldstack.keeper.store.nats_connection import Connection

_ACTIVE_SECONDS = 24 * 3600
_RECONNECT_SECONDS = 15
"""For a job that holds a lock to be heard again, if NATS has just restarted."""


class Writer:
    """The one job of this cluster that may change a repository. A job that was killed no longer answers."""

    def __init__(self, repository: Repository, nats: Connection, subject: str) -> None:
        self._repository, self._ticket, self._has_begun = repository, time.time_ns(), False
        nats.subscribe(
            subject, lambda other: (other != self._ticket and (self._has_begun or self._ticket < other)) or None
        )
        self.has_ended = threading.Event()
        threading.Thread(target=self._stay_connected, args=[nats], daemon=True).start()
        self._await_silence(nats, subject, 0)
        repository.create()
        if is_locked := repository.is_locked():
            self._await_silence(nats, subject, _RECONNECT_SECONDS)
        self._has_begun = True
        self.backups = repository.backups()
        self.own = [each for each in self.backups if each.history == repository.history]
        others = [each for each in self.backups if each not in self.own and time.time() - each.time < _ACTIVE_SECONDS]
        if is_locked:
            repository.unlock(is_only_writer=not others)
        rivals = {each.history for each in others if self.own and each.time > self.own[-1].time}
        self.troubles = [
            f"cluster {name} also backs this stack up. Its backups are kept apart, but only one should run it"
            for name in sorted(rivals & live_histories(self.backups))
        ] + [f"{repository.damage}. Delete it"] * bool(repository.damage)

    def back_up_volume(self, volume: Path) -> str | None:
        if is_empty(volume):
            return None
        if may_be_half_restored(volume):
            self.troubles.append(
                f"{self._repository.part} was not backed up, as a restore of it has not ended. "
                "If its service is running, delete the service's pod"
            )
            return None
        return self._back_up(volume)

    def back_up_game(self, names: Mapping[str, str], keepers: Sequence[CheckpointRepository]) -> str | None:
        """What is missing or cannot be read now is taken from the backup before, so it can push no good copy out."""
        scratch = Path(tempfile.gettempdir())
        (folder := scratch / "backup" / "worlds").mkdir(parents=True)
        folder, worlds, database = folder.parent, dict[str, Member](), None
        for keeper in keepers:
            try:
                worlds |= _export(keeper, folder)
            except KeeperError as error:
                self.troubles.append(f"{keeper.instance} could not be backed up: {error}")
        if (scratch / DATABASE).exists():
            database = _member((scratch / DATABASE).rename(folder / DATABASE), folder, "")
        elif (scratch / DUMP_ERROR).exists() and (said := (scratch / DUMP_ERROR).read_text().strip()):
            self.troubles.append(f"the database could not be backed up: {said}")
        if not (database or any(each.size for each in worlds.values())):
            return None
        wanted = [each.instance for each in keepers if each.instance not in worlds]
        wanted += [DATABASE] if not database and (scratch / DUMP_ERROR).exists() else []
        kept, lacking = self._carry_over(wanted, folder)
        database, worlds = kept.pop(DATABASE, database), worlds | kept
        index: dict[str, object] = {"version": VERSION, "created": shown_time(int(time.time())), **names}
        index |= {
            "worlds": {name: asdict(each) for name, each in worlds.items()},
            "database": database and asdict(database),
            "lacking": lacking,
        }
        (folder / INDEX).write_text(json.dumps(index))
        try:
            return self._back_up(folder)
        finally:
            shutil.rmtree(folder)

    def drill(self, say: Callable[[str], object]) -> None:
        if self.own:
            verify(self._repository, self.own[-1].id)
            say(f"backup {self.own[-1].id} of {self._repository.part} is whole")
            self._repository.prune_and_check()

    def _stay_connected(self, nats: Connection) -> None:
        while not self.has_ended.wait(1):
            with suppress(StoreError):
                nats.run(lambda client: client.flush())

    def _await_silence(self, nats: Connection, subject: str, seconds: float) -> None:
        heard = time.monotonic()
        while (is_heard := nats.ask(subject, self._ticket)) or time.monotonic() - heard < seconds:
            heard = time.monotonic() if is_heard else heard
            time.sleep(1)

    def _carry_over(self, wanted: Sequence[str], folder: Path) -> tuple[dict[str, Member], list[str]]:
        """From the last backup: those that it has, and the names of those whose last copy cannot be read."""
        try:
            last = self.own[-1] if self.own else self._repository.to_come_back_from(self.backups)
            if not (wanted and last):
                return {}, []
            before = Contents(self._repository, last.id)
            members = before.worlds | ({DATABASE: before.database} if before.database else {})
            kept = {name: each for name, each in members.items() if name in wanted}
            before.unpack(list(kept.values()), folder)
            return kept, [name for name in before.lacking if name in wanted]
        except KeeperError as error:
            for name in wanted:
                (folder / name if name == DATABASE else folder / "worlds" / name).unlink(missing_ok=True)
            self.troubles += [f"{', '.join(wanted)} could not be taken from the last backup: {error}"] * bool(wanted)
            return {}, list(wanted)

    def _back_up(self, folder: Path) -> str:
        backup = self._repository.back_up(folder)
        try:
            self._repository.forget()
        except KeeperError as error:
            self.troubles.append(f"old backups could not be removed: {error}")
        return backup


def verify(repository: Repository, backup: str) -> None:
    """Restore all of it to a scratch folder."""
    if repository.part != GAME:
        with tempfile.TemporaryDirectory() as scratch:
            return repository.restore(backup, Path(scratch))
    contents = Contents(repository, backup)
    with contents.unpacked([*contents.worlds.values(), *filter(None, [contents.database])]) as folder:
        for name, member in contents.worlds.items():
            with (folder / member.file).open("rb") as world:
                if member.size and describe_file(world).state != "good":
                    raise KeeperError(f"{name} in backup {backup} is not a whole snapshot.")
    return None


def _export(keeper: CheckpointRepository, folder: Path) -> dict[str, Member]:
    """An empty world is in a backup only if someone has reset it."""
    with keeper.exporting() as world:
        is_reset = any(each.kind == "reset" for each in keeper.journal.since_fresh_start)
        if not world.seek(0, 2) and not is_reset:
            return {}
        world.seek(0)
        with (path := folder / "worlds" / keeper.instance).open("wb") as copy:
            shutil.copyfileobj(world, copy)
    return {keeper.instance: _member(path, folder, keeper.journal.image)}


def _member(path: Path, folder: Path, image: str) -> Member:
    with path.open("rb") as content:
        return Member(path.relative_to(folder).as_posix(), sha256_of(content).hex(), content.tell(), image)
