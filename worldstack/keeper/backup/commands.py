"""The zipapp's commands that run restic. Each public method is one, and takes its arguments as text."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from worldstack.keeper.backup import outcomes, recovery, volumes
from worldstack.keeper.backup.jobs import BackupJob
from worldstack.keeper.backup.lock import JobLock
from worldstack.keeper.backup.reading import BackupReader, verify
from worldstack.keeper.backup.restic import Repository
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.backups import GAME, JobResult, Origin
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.paths import VOLUME
from worldstack.keeper.formats.subjects import Subjects, cluster_name
from worldstack.keeper.reporting.paging import fail_with, say
from worldstack.keeper.store.base import Store
from worldstack.keeper.store.nats_connection import Connection


class BackupCommands:
    def __init__(self, variables: Mapping[str, str], open_store: Callable[[], Store]) -> None:
        self._variables = variables
        self._open_store = open_store

    def take(self, part: str, *instances: str) -> None:
        """Take a backup, as the CronJob does. With WORLDSTACK_VERIFY, also read it back."""
        result = self._take(self._repository(part), instances)
        print(result.to_json(), flush=True)
        self._end(part, result.troubles)

    def drill(self, *parts: str) -> None:
        troubles = []
        for part in parts:
            try:
                job = self._start_job(self._repository(part))
                job.drill()
                troubles += job.troubles
            except KeeperError as error:
                troubles.append(f"the drill could not restore and check the backups of {part}: {error}")
        self._end(outcomes.DRILL, troubles)

    def show(self) -> None:
        """Print the game's backups as JSON."""
        print(json.dumps([asdict(each) for each in self._repository(GAME).backups()]))

    def absent(self, *parts: str) -> None:
        """Print, as JSON, which of these repositories have no backup to recover from."""
        repositories = map(self._repository, parts)
        print(json.dumps([each.part for each in repositories if not each.recovery_source(each.backups())]))

    def unpack(self, backup: str, with_database: str, *instances: str) -> None:
        """Print a part of a backup as a zip. It has the database unless `with_database` is empty."""
        BackupReader(self._repository(GAME), backup).export_zip(instances, bool(with_database), sys.stdout.buffer)

    def world(self, instance: str) -> None:
        """Bring back a world that its store knows nothing of. The sidecar copies what this prints to its own log."""
        world = CheckpointRepository(self._open_store(), instance, int(self._variables["WORLDSTACK_KEEP"]))
        backup = recovery.recover_world(self._repository(GAME), world)
        if backup:
            print(recovery.announcement(instance, backup))

    def database(self, data: str) -> None:
        recovery.recover_database(self._repository(GAME), Path(data))

    def volume(self, part: str) -> None:
        volumes.recover_volume(self._repository(part), Path(VOLUME))

    def _take(self, repository: Repository, instances: Sequence[str]) -> JobResult:
        job = None
        try:
            job = self._start_job(repository)
            if repository.part == GAME:
                backup = self._back_up_game(job, instances)
            else:
                backup = job.back_up_volume(Path(VOLUME))
            if backup and "WORLDSTACK_VERIFY" in self._variables:
                verify(repository, backup)
        except KeeperError as error:
            earlier_troubles = job.troubles if job else []
            return JobResult(None, (*earlier_troubles, f"no backup of {repository.part} could be made: {error}"))
        return JobResult(backup, tuple(job.troubles), job.is_current)

    def _back_up_game(self, job: BackupJob, instances: Sequence[str]) -> str | None:
        variables = self._variables
        origin = Origin(variables["WORLDSTACK_STACK"], variables["CARDINAL_ORG"], variables["CARDINAL_PROJECT"])
        store = self._open_store()
        backup = job.back_up_game(origin, [CheckpointRepository(store, each, keep=1) for each in instances])
        if not backup and job.own_backups:
            job.troubles.append("no world has been saved, so nothing was backed up")
        return backup

    def _repository(self, part: str) -> Repository:
        return Repository(self._variables, part, cluster_name())

    def _start_job(self, repository: Repository) -> BackupJob:
        subject = Subjects(self._variables).backup_writer(repository.part)
        return BackupJob(repository, JobLock(Connection(self._variables), subject))

    def _end(self, part: str, troubles: Sequence[str]) -> None:
        try:
            outcomes.record_run(self._open_store(), part, troubles)
        except KeeperError as error:
            # That is no fault of the backup. The checkpoints' CronJob pages for a store that is away.
            say(f"the outcome could not be recorded: {error}")
        fail_with(self._variables, troubles)
