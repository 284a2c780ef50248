"""The zipapp's commands that run restic."""

import json
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from worldstack.keeper.backup import outcomes, recovery, volumes
from worldstack.keeper.backup.jobs import Writer, verify
from worldstack.keeper.backup.restic import Repository
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.backups import GAME
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.paths import VOLUME
from worldstack.keeper.formats.subjects import Subjects, cluster_name
from worldstack.keeper.reporting.paging import fail_with, say
from worldstack.keeper.store.base import Store
from worldstack.keeper.store.nats_connection import Connection


class BackupCommands:
    def __init__(self, variables: Mapping[str, str], open_store: Callable[[], Store]) -> None:
        self._variables, self._open_store = variables, open_store

    def take(self, part: str, *instances: str) -> None:
        """The CronJob. With WORLDSTACK_VERIFY it also reads the backup back, and prints its ID."""
        troubles, store, repository = list[str](), self._open_store(), self._repository(part)
        try:
            troubles = (writer := self._writer(repository)).troubles
            if part == GAME:
                names = {"organization": "CARDINAL_ORG", "project": "CARDINAL_PROJECT", "stack": "WORLDSTACK_STACK"}
                keepers = [CheckpointRepository(store, each, keep=1) for each in instances]
                backup = writer.back_up_game({key: self._variables[name] for key, name in names.items()}, keepers)
            else:
                backup = writer.back_up_volume(Path(VOLUME))
            if backup and "WORLDSTACK_VERIFY" in self._variables:
                verify(repository, backup)
            if backup:
                print(json.dumps({"backup": backup}), flush=True)
            elif writer.own and part == GAME:
                troubles.append("no world has been saved, so nothing was backed up")
        except KeeperError as error:
            troubles.append(f"no backup of {part} could be made: {error}")
        self._end(part, troubles)

    def drill(self, *parts: str) -> None:
        troubles = []
        for part in parts:
            try:
                (writer := self._writer(self._repository(part))).drill(say)
                troubles += writer.troubles
            except KeeperError as error:
                troubles.append(f"the drill could not restore and check the backups of {part}: {error}")
        self._end(outcomes.DRILL, troubles)

    def show(self) -> None:
        print(json.dumps(list(map(asdict, self._repository(GAME).backups()))))

    def unpack(self, backup: str, with_database: str, *instances: str) -> None:
        recovery.write_zip(self._repository(GAME), backup, instances, bool(with_database), sys.stdout.buffer)

    def world(self, instance: str) -> None:
        keeper = CheckpointRepository(self._open_store(), instance, int(self._variables["WORLDSTACK_KEEP"]))
        recovery.recover_world(self._repository(GAME), keeper, print)

    def database(self, data: str) -> None:
        recovery.recover_database(self._repository(GAME), Path(data), say)

    def volume(self, part: str) -> None:
        volumes.recover_volume(self._repository(part), Path(VOLUME), say)

    def _repository(self, part: str) -> Repository:
        return Repository(self._variables, part, cluster_name())

    def _writer(self, repository: Repository) -> Writer:
        return Writer(repository, Connection(self._variables), Subjects(self._variables).backup_writer(repository.part))

    def _end(self, part: str, troubles: list[str]) -> None:
        with suppress(KeeperError):  # The checkpoints' CronJob tells of a store that is away.
            outcomes.note(self._open_store(), part, troubles)
        fail_with(self._variables, troubles)
