"""What the keeper makes of an engine's first save, wherever that lands."""

from dataclasses import replace

import pytest

from support.memory_store import MemoryStore
from support.snapshots import snapshot
from worldstack.keeper.checkpoints import repository as keeper_module
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.journal import Checkpoint, KeeperError, Request
from worldstack.keeper.sidecar import trial as trial_module
from worldstack.keeper.sidecar.trial import Trial
from worldstack.keeper.store.base import FullError, Key, StoreError, describe_file

OLD, NEWEST = Key("organization", "game"), Key("project", "game")
ADA = snapshot(500, 100, "ada" * 100)


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(keeper_module, "_DOUBT_SECONDS", 0)
    (store := MemoryStore()).save(OLD, ADA)
    return store


def booted(store, image="v1"):
    (trial := Trial(CheckpointRepository(store, "game", keep=12), lambda: image, shrink_limit=0.5)).prepare(
        has_made_bucket=False
    )
    return trial


def judged(trial):
    killed = []
    finding = trial.check(is_running=True, kill=killed.append)
    return finding and finding.verdict, bool(killed)


@pytest.mark.parametrize(
    ("key", "save", "result"),
    [
        (OLD, snapshot(510, 101, "ada" * 100), ("restored", False)),
        (OLD, snapshot(510, 101, "ada"), ("shrunk", False)),
        (OLD, snapshot(10, 101), ("unrestored", True)),
        (OLD, snapshot(0, 101), (None, False)),
        (NEWEST, snapshot(10, 101), ("moved", True)),
    ],
    ids=["whole", "smaller", "from nothing", "a failed boot", "elsewhere"],
)
def test_a_first_save_is_judged(store, key, save, result):
    trial = booted(store)
    store.save(key, save)
    assert judged(trial) == result


def test_an_engine_that_runs_on_after_saving_tick_0_need_not_save_again(store, monkeypatch):
    monkeypatch.setattr(trial_module, "_EXIT_SECONDS", 0)
    trial = booted(store)
    store.save(OLD, snapshot(0, 101))
    assert judged(trial) == ("unrestored", True)
    assert booted(store).given.tick == 500


def test_an_error_of_the_store_moves_no_world(store, monkeypatch):
    def stat(key):
        if key == NEWEST:
            raise StoreError("503")
        return MemoryStore.stat(store, key)

    store.save(NEWEST, snapshot(7, 1, "frozen"))
    with monkeypatch.context() as outage:
        outage.setattr(store, "stat", stat)
        trial = booted(store)
    assert judged(trial) == (None, False)
    monkeypatch.setattr(store, "stat", stat)
    assert judged(trial) == (None, False)


def test_a_world_from_before_a_reset_does_not_come_back_from_the_other_name(store):
    store.save(NEWEST, snapshot(7, 1, "frozen"))
    booted(store)
    CheckpointRepository(store, "game", keep=12).ask(Request(Checkpoint("reset", 0)))
    trial = booted(store, "v2")
    store.save(NEWEST, snapshot(17, 101, "frozen"))
    assert judged(trial) == ("moved", True)
    assert booted(store, "v2").given.state == "absent"


@pytest.mark.parametrize("had_keeper", [False, True])
def test_a_newer_world_under_the_other_name_is_never_overwritten(store, monkeypatch, had_keeper):
    """It is ours if the game moved to the newest engine before it had a keeper, and otherwise another game's."""
    monkeypatch.setattr(trial_module, "PROOF_SECONDS", 0)
    if had_keeper:
        booted(store)
    store.save(NEWEST, snapshot(40, 200, "grace"))
    trial = booted(store)
    store.save(NEWEST, snapshot(50, 201, "grace"))
    assert judged(trial) == (None if had_keeper else "restored", False)
    assert (booted(store).given.tick, store.stat(NEWEST).tick) == (500 if had_keeper else 50, 50)


def test_making_room_for_a_request_spares_the_checkpoint_that_it_names(store):
    keeper = CheckpointRepository(store, "game", keep=12)
    for tick in range(501, 506):
        keeper.prepare_boot("v1")
        store.save(OLD, snapshot(tick, tick, "ada" * 400))
    store.room = store.used
    keeper.ask(Request(Checkpoint("restored", 0)), number=2)
    store.room *= 2
    assert keeper.prepare_boot("v1").tick == 501


def asked_to_go_back(store):
    """To tick 500, from 9000."""
    booted(store)
    store.save(OLD, snapshot(9000, 200, "ada" * 100, "grace"))
    CheckpointRepository(store, "game", keep=12).ask(Request(Checkpoint("restored", 0, request="ours")), number=1)


@pytest.mark.parametrize("save", [None, snapshot(0, 201), snapshot(10, 201)], ids=["none", "wiped", "from nothing"])
def test_a_restore_whose_engine_fails_is_undone_for_the_old_pod(store, save):
    asked_to_go_back(store)
    trial = booted(store, "v2")
    assert trial.given.tick == 500
    if save:
        store.save(OLD, save)
    judged(trial)
    trial.discard()
    assert booted(store).given.tick == 9000


def test_a_restore_that_an_earlier_pod_carried_out_is_not_undone(store):
    asked_to_go_back(store)
    booted(store)
    booted(store, "v2").discard()
    assert booted(store).given.tick == 500


def test_a_boot_that_could_not_keep_the_world_does_not_discard_it(store):
    asked_to_go_back(store)
    store.room, trial = store.used, Trial(CheckpointRepository(store, "game", keep=12), lambda: "v2", shrink_limit=0.5)
    with pytest.raises(FullError):
        trial.prepare(has_made_bucket=False)
    store.room *= 10
    trial.discard()
    CheckpointRepository(store, "game", keep=12).change(lambda journal: replace(journal, request=None))
    assert booted(store).given.tick == 9000


def test_a_world_from_nothing_is_neither_backed_up_nor_taken_for_want_of_a_whole_copy(store):
    booted(store)
    store.save(OLD, snapshot(600, 101, "ada" * 100))
    trial, keeper = booted(store), CheckpointRepository(store, "game", keep=12)
    store.save(OLD, snapshot(10, 102))
    with keeper.exporting() as world:
        assert describe_file(world).tick == 600

    assert judged(trial) == ("unrestored", True)
    store.save(store.file_key(keeper.load().last_good.file), b"rot")
    trial = booted(store)
    assert trial.given.tick == 500

    store.save(OLD, snapshot(10, 103))
    assert judged(trial) == ("unrestored", True)
    store.save(store.file_key(keeper.load().last_good.file), b"rot")
    with pytest.raises(KeeperError, match="neither its snapshot nor any checkpoint is whole"):
        booted(store)
