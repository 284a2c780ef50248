"""All that the store and the keepers know of a game's worlds, for the commands that people run."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from worldstack.keeper.backup import outcomes
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.journal import DamagedJournalError, KeeperError
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.store.base import Store, StoreError
from worldstack.keeper.store.leases import read_lease
from worldstack.keeper.store.legacy import instance_of
from worldstack.keeper.store.nats_connection import Connection


def report(store: Store, nats: Connection, variables: Mapping[str, str]) -> Iterator[str]:
    """A line of JSON for each instance that has ever run, and a last one that says whether that was all."""
    try:
        files = files_by_instance(store)
        backups = _backup_outcomes(store, files.pop("_backups", []))
        subjects = Subjects(variables)
        has_nats = True
        for instance in sorted(files):
            line = _stored(CheckpointRepository(store, instance, keep=1))
            try:
                line["keeper"] = _status_of_holder(store, nats, subjects, instance) if has_nats else None
            except StoreError:  # Worlds on S3 can be listed without NATS.
                has_nats = False
            yield json.dumps(line) + "\n"
        yield json.dumps({"error": None, "backups": backups}) + "\n"
    except KeeperError as error:
        yield json.dumps({"error": str(error)}) + "\n"


def files_by_instance(store: Store) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for name in store.file_names():
        files.setdefault(instance_of(name), []).append(name)
    return files


def _backup_outcomes(store: Store, names: list[str]) -> dict[str, Any]:
    found = {}
    for name in names:
        _, _, part = name.partition("/")
        outcome = outcomes.read(store, part)
        if outcome:
            found[part] = asdict(outcome)
    return found


def _stored(repository: CheckpointRepository) -> dict[str, Any]:
    is_damaged = False
    try:
        repository.load()
    except DamagedJournalError:
        is_damaged = True
    return {
        "instance": repository.instance,
        "journal": repository.journal.to_json(),
        "is_journal_damaged": is_damaged,
        "snapshot": asdict(repository.store.stat(repository.snapshot_key())),
    }


def _status_of_holder(store: Store, nats: Connection, subjects: Subjects, instance: str) -> object:
    lease = read_lease(store, instance)
    if not (lease and lease.holder and lease.prefix):
        return None
    return json.loads(nats.ask(subjects.keeper(lease.holder, lease.prefix), {"status": True}) or "null")
