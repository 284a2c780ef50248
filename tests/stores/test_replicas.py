"""Buckets on a NATS of several servers."""

from contextlib import suppress

import pytest

from support.sandbox import eventually
from support.servers import nats_cluster
from support.stores import NatsEngine, engine_on
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.commands import open_store
from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.nats_connection import Connection

CHECKPOINTS = "studio_arena_checkpoints"


def engine_of(servers):
    """Once every server can be given a stream."""
    engine = NatsEngine(",".join(url for url, _ in servers.values()))
    connection = Connection(engine.variables)

    def takes_a_stream():
        with suppress(StoreError):
            reply = connection.ask("$JS.API.STREAM.CREATE.probe", {"name": "probe", "num_replicas": len(servers)})
            return reply and b'"error"' not in reply

    eventually(takes_a_stream)
    return engine


def keeper_of(engine, instance="game"):
    return CheckpointRepository(open_store(engine.variables), instance, keep=2)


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
        assert not keeper.store.bucket_settings(keeper.store.file_key(""))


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
