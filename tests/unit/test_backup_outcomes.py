"""The record of when each backup last went well."""

import pytest

from support.memory_store import MemoryStore
from worldstack.keeper.backup import outcomes
from worldstack.keeper.store.base import DamagedError

DAMAGED = b"damaged"


class CheckingStore(MemoryStore):
    def get(self, key, into):
        revision, content = self.objects.get(key, ("", b""))
        if content == DAMAGED:
            raise DamagedError(f"{key.name} does not match its checksum", revision)
        return super().get(key, into)


@pytest.fixture
def store():
    store = CheckingStore()
    store.save(store.file_key("_backups/game"), DAMAGED)
    return store


def test_a_damaged_outcome_does_not_stop_the_job_that_takes_checkpoints(store):
    assert outcomes.expect_runs(store, "game") == outcomes.read(store, "game")


def test_the_next_backup_writes_over_a_damaged_outcome(store):
    outcomes.record_run(store, "game", troubles=[])
    assert outcomes.read(store, "game").succeeded
