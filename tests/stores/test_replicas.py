"""Buckets on a NATS of several servers."""

import asyncio
from contextlib import AsyncExitStack, suppress

import nats
import pytest

from support.servers import nats_cluster
from support.snapshots import snapshot
from support.stores import NatsEngine, engine_on
from support.waiting import eventually
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.commands import open_store
from worldstack.keeper.sidecar.bucket import BucketWatch
from worldstack.keeper.store import nats_connection
from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.nats_connection import Connection

CHECKPOINTS = "studio_arena_checkpoints"


class ClusteredEngine(NatsEngine):
    def nats(self, *arguments, content=b""):
        """A reply is lost if it is ready before its server has learned of the new client. The client must ask again."""
        run = super().nats
        (output,) = eventually(lambda: [run(*arguments, content=content)])
        return output


def engine_of(servers):
    """Once every server can be given a stream, and reaches every other."""
    urls = [url for url, _ in servers.values()]
    engine = ClusteredEngine(",".join(urls))
    connection = Connection(engine.variables)

    def takes_a_stream():
        with suppress(StoreError):
            reply = connection.ask("$JS.API.STREAM.CREATE.probe", {"name": "probe", "num_replicas": len(servers)})
            return reply and b'"error"' not in reply

    eventually(takes_a_stream)
    eventually(lambda: asyncio.run(are_linked(urls)))
    return engine


async def are_linked(urls):
    """Two servers that dial each other at once can both drop the route. A leader is elected before they dial again."""

    async def answer(message):
        await message.respond(b"")

    async with AsyncExitStack() as connections:
        clients = [await connections.enter_async_context(await nats.connect(url)) for url in urls]
        for number, client in enumerate(clients):
            await client.subscribe(f"server.{number}", cb=answer)
            await client.flush()
        try:
            for client in clients:
                for number in range(len(clients)):
                    await client.request(f"server.{number}")
        except nats.errors.Error:
            return False
        return True


def keeper_of(engine, instance="game"):
    variables = engine.variables | {"WORLDSTACK_MAX_BYTES": "50000000"}
    return CheckpointRepository(open_store(variables), instance, keep=2)


@pytest.mark.parametrize(
    ("code", "description"),
    [(10005, "no suitable peers for placement, peer offline"), (10008, "JetStream system temporarily unavailable")],
)
def test_a_passing_refusal_of_three_replicas_does_not_make_a_bucket_of_one(tmp_path, monkeypatch, code, description):
    request = Connection.request

    def refusing(connection, subject, body=b"", headers=None):
        if ".CREATE." in subject and body["num_replicas"] == 3:
            return {"error": {"err_code": code, "description": description}}
        return request(connection, subject, body, headers)

    monkeypatch.setattr(Connection, "request", refusing)
    with engine_on("jetstream", tmp_path) as engine:
        keeper = keeper_of(engine)
        with pytest.raises(StoreError, match=description):
            keeper.prepare_boot("v1")
        assert not keeper.store.buckets.settings(keeper.store.file_key("").bucket)


def test_a_lone_server_keeps_one_replica(tmp_path, capsys):
    with engine_on("jetstream", tmp_path) as engine:
        keeper = keeper_of(engine)
        keeper.prepare_boot("v1")
        keeper.store.tidy()
        assert not keeper.store.has_fragile_snapshots()
    assert not capsys.readouterr().err


def test_a_cluster_of_two_keeps_one_replica(tmp_path, capsys):
    with nats_cluster(tmp_path, size=2) as servers:
        keeper = keeper_of(engine_of(servers))
        keeper.prepare_boot("v1")
        keeper.store.tidy()
        assert not keeper.store.has_fragile_snapshots()
    assert not capsys.readouterr().err


def test_checkpoints_that_were_left_with_one_replica_get_three(tmp_path):
    with nats_cluster(tmp_path) as servers:
        engine = engine_of(servers)
        engine.nats("object", "add", CHECKPOINTS)
        keeper = keeper_of(engine)
        keeper.prepare_boot("v1")
        keeper.store.tidy()
        eventually(keeper.store.has_fragile_snapshots)
        assert [each.kind for each in keeper.load().checkpoints] == ["new"]


def stream(engine, key):
    return Connection(engine.variables).request(f"$JS.API.STREAM.INFO.OBJ_{key.bucket}")


def test_the_bucket_of_a_lost_server_is_made_again_on_a_live_one_as_the_engine_made_it(tmp_path, monkeypatch):
    monkeypatch.setattr(nats_connection, "TIMEOUT", 3)
    with nats_cluster(tmp_path) as servers:
        engine = engine_of(servers)
        keeper = keeper_of(engine)
        keeper.prepare_boot("v1")
        key = keeper.snapshot_key()
        engine.save(key, snapshot(5, 5, "ada"))
        watch = BucketWatch(keeper.store, keeper, lambda: True, lambda: True, tmp_path / "bucket.json")
        watch.look()
        before = stream(engine, key)
        # With other worlds on the others, the lost server is the one that NATS would choose.
        for instance in ("lobby", "chat"):
            engine.save(keeper.store.snapshot_key(instance, "organization"), snapshot(5, 5))
        _, lost = servers.pop(before["cluster"]["leader"])
        lost.kill()
        engine = ClusteredEngine(",".join(url for url, _ in servers.values()))
        deletions, delete = [], keeper.store.buckets.delete
        monkeypatch.setattr(keeper.store.buckets, "delete", lambda bucket: deletions.append(delete(bucket)))

        def is_back():
            with suppress(StoreError):
                watch.look(away_seconds=60 if deletions else 0)
                return stream(engine, key).get("config") == before["config"]

        eventually(is_back)
        eventually(lambda: not stream(engine, key)["cluster"].get("replicas"))
        engine.save(key, snapshot(6, 6, "ada", "grace"))  # It first asks for the bucket, as a boot does.
        assert keeper.store.stat(key).tick == 6


def test_a_keeper_that_was_killed_while_making_a_bucket_leaves_it_to_the_next_to_finish(tmp_path, monkeypatch):
    with nats_cluster(tmp_path) as servers:
        engine = engine_of(servers)
        keeper = keeper_of(engine)
        keeper.prepare_boot("v1")
        key = keeper.snapshot_key()
        engine.save(key, snapshot(5, 5, "ada"))
        before = keeper.store.buckets.settings(key.bucket)
        keeper.store.buckets.delete(key.bucket)
        with monkeypatch.context() as patch:
            patch.setattr(keeper.store.buckets, "settle", lambda *_: None)
            keeper.store.buckets.recreate(key.bucket, before)
        assert keeper.store.buckets.settings(key.bucket)["num_replicas"] == 3

        memory = tmp_path / "bucket.json"
        BucketWatch(keeper.store, keeper, lambda: True, lambda: False, memory).look()
        assert not memory.exists()
        eventually(lambda: keeper.store.buckets.settings(key.bucket) == before)
