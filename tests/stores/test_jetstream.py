"""What only JetStream does: a stray "not found", and writes that leave their pieces behind."""

import hashlib
import io
import itertools
import struct
from concurrent.futures import ThreadPoolExecutor
from socket import SO_LINGER, SOL_SOCKET, create_server

import nats.errors
import pytest
from nats.aio.client import Client

from support.sandbox import free_ports
from support.servers import nats_server
from support.snapshots import snapshot
from support.stores import GAME, engine_on
from worldstack.keeper.checkpoints import reading
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.commands import Commands, open_store
from worldstack.keeper.formats.journal import Checkpoint, Journal, Request
from worldstack.keeper.store.base import ChangedError, OverCapError
from worldstack.keeper.store.legacy import with_legacy
from worldstack.keeper.store.nats_connection import Connection
from worldstack.keeper.store.streams import accepted


@pytest.fixture
def engine(tmp_path):
    with engine_on("jetstream", tmp_path) as engine:
        yield engine


@pytest.mark.parametrize("is_reset", [False, True], ids=["a wipe", "a reset"])
def test_no_single_stray_not_found_changes_which_world_starts(engine, monkeypatch, is_reset):
    request, countdown = Connection.request, [-1]

    def straying(connection, subject, *arguments):
        if ".MSG.GET." in subject:
            countdown[0] -= 1
            if countdown[0] == 0:
                return {"error": {"err_code": 10037}}
        return request(connection, subject, *arguments)

    monkeypatch.setattr(Connection, "request", straying)
    monkeypatch.setattr(reading, "_DOUBT_SECONDS", 0)
    keeper = CheckpointRepository(open_store(engine.variables), "game", keep=2)
    key = keeper.snapshot_key()
    engine.save(key, snapshot(1, 1, "ada"))

    def save(content):
        keeper.store.put(key, io.BytesIO(content), keeper.store.stat(key).revision)

    for position in itertools.count(1):
        tick = 10 * position
        save(snapshot(tick, position, "ada"))
        keeper.prepare_boot("v1")
        if is_reset:
            keeper.ask(Request(Checkpoint("reset", 0)))
        else:
            save(snapshot(0, position))
        countdown[0] = position
        assert keeper.prepare_boot("v1").tick == (0 if is_reset else tick), position
        if countdown[0] > 0:
            break
        countdown[0] = -1
    assert position > 10


def test_a_read_that_one_save_cuts_short_begins_again_and_waits_for_no_other_save(engine, monkeypatch):
    store = open_store(engine.variables)
    key = store.snapshot_key("game", "organization")
    engine.save(key, snapshot(1, 1, "ada"))
    request, saves = Connection.request, [snapshot(2, 2, "ada")]

    def saving_before_the_first_chunk(connection, subject, body=b"", *arguments):
        if saves and isinstance(body, dict) and "next_by_subj" in body:
            engine.save(key, saves.pop())
        return request(connection, subject, body, *arguments)

    monkeypatch.setattr(Connection, "request", saving_before_the_first_chunk)
    monkeypatch.delattr("worldstack.keeper.store.jetstream._NextSave")
    copy = io.BytesIO()
    store.get(key, copy)
    assert copy.getvalue() == snapshot(2, 2, "ada")


@pytest.mark.parametrize("answers", [0, 2])
def test_the_leader_gives_the_chunks_that_a_replica_does_not(engine, monkeypatch, answers):
    store = open_store(engine.variables)
    key = store.snapshot_key("game", "organization")
    world = snapshot(1, 1, *(f"{number:01000}" for number in range(500)))
    engine.save(key, world)
    request, asked = Client.request, itertools.count()

    async def falling_silent(client, subject, *arguments, **options):
        if ".DIRECT.GET." in subject and next(asked) >= answers:
            raise nats.errors.TimeoutError
        return await request(client, subject, *arguments, **options)

    monkeypatch.setattr(Client, "request", falling_silent)
    copy = io.BytesIO()
    store.get(key, copy)
    assert (copy.getvalue(), next(asked)) == (world, answers + 1)


def test_the_pieces_of_failed_saves_and_of_killed_copies_are_removed(engine):
    keeper = CheckpointRepository(open_store(engine.variables), "game", keep=2)
    keeper.prepare_boot("v1")
    bucket = keeper.snapshot_key().bucket
    engine.nats("object", "add", bucket)
    for subject in (f"{bucket}.C.late", f"{bucket}.C.killed", "studio_arena_checkpoints.C.1-killed"):
        engine.nats("request", f"$O.{subject}", "a chunk")

    keeper.remove_failed_saves(keeper.remove_failed_saves(set()))
    keeper.store.tidy()

    assert b"$O." not in engine.nats("stream", "subjects", f"OBJ_{bucket}")
    assert b"killed" not in engine.nats("stream", "subjects", "OBJ_studio_arena_checkpoints")
    assert [each.kind for each in keeper.load().checkpoints] == ["new"]


@pytest.mark.parametrize("is_listed", [False, True], ids=["by its name alone", "in a journal of 0.2.0"])
def test_a_checkpoint_of_0_1_0_is_loaded_with_a_checksum_and_heals_a_wipe(engine, is_listed):
    world = snapshot(77, 1000, "ada")
    name = f"game,00000002,000000000077,1000,{len(world)},boot,v1,v1"
    repository = CheckpointRepository(open_store(engine.variables), "game", keep=2)
    engine.save(repository.store.file_key(name), world)
    engine.save(repository.snapshot_key(), snapshot(0, 1001))
    if is_listed:
        journal = with_legacy(Journal(has_booted=True), [name])
        engine.save(repository.store.file_key("game/journal.json"), journal.to_json().encode())

    assert repository.load().last_good.sha256 == hashlib.sha256(world).hexdigest()
    assert repository.prepare_boot("v1").tick == 77
    assert engine.load(repository.snapshot_key()).startswith(world)
    assert repository.load().files == {name}


def test_checkpoints_take_at_most_half_of_what_a_supplied_nats_allows_the_account(tmp_path):
    account = {"jetstream": {"max_file": 20_000_000}, "users": [{"user": "game", "password": "sesame"}]}
    with nats_server(tmp_path, accounts={"games": account}) as port:
        store = open_store(GAME | {"NATS_URL": f"nats://game:sesame@127.0.0.1:{port}"})
        store.put(store.file_key("game/one"), io.BytesIO(bytes(6_000_000)), "")
        store.require_room_under_cap(3_000_000)
        with pytest.raises(OverCapError, match="limit of 10,000,000 bytes"):
            store.require_room_under_cap(4_000_000)


def test_a_write_that_meets_another_in_flight_has_lost_the_race():
    with pytest.raises(ChangedError):
        accepted({"error": {"err_code": 10164, "description": "wrong last sequence"}})


def test_a_job_waits_until_the_network_admits_it(tmp_path):
    (port,) = free_ports(1)
    variables = GAME | {"NATS_URL": f"nats://127.0.0.1:{port}", "WORLDSTACK_KEEP": "1", "WORLDSTACK_STALE_AFTER": "1"}
    with ThreadPoolExecutor() as pool, create_server(("127.0.0.1", port)) as rejecting:
        job = pool.submit(Commands(variables).checkpoint)
        connection, _ = rejecting.accept()
        connection.setsockopt(SOL_SOCKET, SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()
        rejecting.close()
        with nats_server(tmp_path, port):
            assert job.result(60) is None
