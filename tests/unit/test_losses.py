"""What a change would lose, from one deployed record to the next plan."""

import base64
import json

import pytest

from support import ARENA
from worldstack.history.locations import NatsIdentity
from worldstack.history.losses import consent, losses
from worldstack.history.record import Record
from worldstack.k8s.game.waves import waves
from worldstack.k8s.objects.common import SHARD_LABEL

WORLD = (ARENA / "world.toml").read_text()
OWN = {"pins": {"nats": "provision", "db": "provision"}, "namespace": "play"}
TIERS = """
[borrowed]
extends = "staging"
create_namespace = false
[capped]
extends = "staging"
snapshots.max_bytes = 5
[on-s3]
extends = "staging"
snapshots = { storage = "s3", bucket = "worlds" }
"""


@pytest.fixture
def change(project):
    project.add_tiers(TIERS)

    def record(previous, world=WORLD, url=None, **config):
        """`url` is what the Secret with NATS's address holds."""
        project.write("world.toml", world)
        plan = project.plan(**{"tier": "staging", "tag": "1"} | OWN | config)
        url = url or (plan.helpers.nats.host if plan.helpers.nats else plan.references["nats"].address)
        return Record.of(plan, previous, NatsIdentity.of(url, plan.namespace))

    def change(before, after):
        first = record(None, **before)
        second = record(first, **(before | after))
        decided = consent(losses(first, second), second, after.get("retire", []))
        change.accepted = decided.accepted
        return "\n".join(decided.refused)

    return change


@pytest.mark.parametrize(
    ("before", "after", "problem"),
    [
        ({"tier": "production"}, {"shards": {"game": {"pool_size": 1}}}, "retire: [game-2]"),
        ({"tier": "production"}, {"tier": "staging", "shards": {"game": {"pool_size": 1}}}, "retire: [game-2]"),
        (
            {"tier": "production"},
            {"tier": "staging", "state": "ephemeral", "shards": {"game": {"pool_size": 1}}},
            "retire: [game-2]",
        ),
        ({"tier": "production"}, {"world": WORLD.replace('[[shards]]\nid = "lobby"', "")}, "retire: [lobby]"),
        (
            {"tier": "production"},
            {"world": WORLD.partition("[[services]]")[0], "pins": {"nats": "provision"}},
            "retire: [data-arena-db-0]",
        ),
        ({}, {"world": WORLD.replace('"lobby"', '"hall"')}, "hall would start empty"),
        ({}, {"world": WORLD.replace('"example"', '"other"')}, "retire: [game, game-2, lobby]"),
        ({}, {"world": WORLD.replace('"arena"', '"other"')}, 'project from "arena" to "other"'),
        ({}, {"pins": {"db": "provision", "nats": {"secret": {"name": "unread", "key": "url"}}}}, 'to "supplied"'),
        ({"pins": {}}, {"pins": {"nats": "nats://other.ns"}}, 'NATS from "nats.platform:4222" to "other.ns:4222"'),
        ({}, {"tier": "borrowed"}, "false would delete it"),
        ({}, {"provisioned": {"nats": {"storage_size": "1Gi"}}}, "cannot shrink from 10Gi to 1Gi"),
        ({}, {"provisioned": {"db": {"image": "pgvector/pgvector:pg17"}}}, "Postgres 17 cannot open"),
        ({}, {"provisioned": {"db": {"image": "postgres:latest"}}}, "whose tag says 18"),
        ({}, {"pins": {"nats": "provision"}}, "delete the data in data-arena-db-0"),
        ({}, {"provisioned": {"nats": {"replicas": 3}}}, "provisioned, of size 3"),
        ({}, {"tier": "on-s3"}, 'snapshots from "jetstream" to "s3 worlds"'),
        ({}, {"tier": "capped", "retire": ["game", "game-2", "lobby"]}, "would panic at boot"),
        ({}, {"namespace": "other"}, "Keep it with `namespace: play`"),
        ({}, {"storage_class": "fast"}, "Volume data-arena-nats-0 would be replaced"),
        ({}, {"provisioned": {"db": {"image": "postgres:19.1"}}}, "Postgres 19 cannot open the data that 18 wrote"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_loss_is_named_with_its_way_out(change, before, after, problem):
    assert problem in change(before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"tag": "2", "shards": {"game": {"pool_size": 1}}}),
        ({"tier": "production"}, {"stopped": ["game-2"], "shards": {"lobby": {"pool_size": 3}}}),
        ({}, {"provisioned": {"db": {"image": "postgres:18.9", "storage_size": "50Gi"}}}),
        ({"pins": {"nats": "nats://a.ns,nats://b.ns"}}, {"pins": {"nats": "tls://b.ns.svc.cluster.local:4222"}}),
    ],
)
def test_a_harmless_change_passes(change, before, after):
    assert change(before, after) == ""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"tier": "production"}, {"shards": {"game": {"pool_size": 1}}, "retire": ["game-2"]}),
        ({"state": "ephemeral"}, {"world": WORLD.replace("example", "publisher")}),
    ],
)
def test_a_loss_that_has_consent_or_needs_none_passes_and_is_told(change, before, after):
    assert change(before, after) == ""
    assert len(change.accepted) == 1


ON_S3 = {"tier": "on-s3", "pins": {"nats": {"secret": {"name": "nats", "key": "url"}}}, "url": "nats://game:one@a.ns"}
OTHER_NATS = {"url": "nats://game:one@b.ns"}
PROVISIONED = {"pins": {"nats": "provision"}, "url": None}
INSTANCES = ["game", "game-2", "lobby"]


@pytest.mark.parametrize(
    ("before", "after", "stopped"),
    [
        ({}, OTHER_NATS, INSTANCES),
        ({}, OTHER_NATS | {"retire": INSTANCES}, INSTANCES),
        ({}, {"url": "nats://other:one@a.ns"}, INSTANCES),
        (PROVISIONED, {"pins": ON_S3["pins"]}, INSTANCES),
        ({"stopped": ["game"]}, OTHER_NATS | {"stopped": ["lobby"]}, ["game-2"]),
    ],
)
def test_a_world_on_s3_is_not_handed_over_between_two_nats(change, before, after, stopped):
    assert f"add {', '.join(stopped)} to `stopped`" in change(ON_S3 | before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, OTHER_NATS | {"stopped": INSTANCES}),
        ({"stopped": INSTANCES}, OTHER_NATS | {"stopped": []}),
        ({"asleep": True}, OTHER_NATS | {"asleep": False}),
        ({}, {"url": "nats://game:two@a.ns"}),
        ({}, {"url": "nats://game_2:two@a.ns"}),
        (PROVISIONED, {"provisioned": {"nats": {"password_generation": 2}}}),
        (PROVISIONED, {"provisioned": {"nats": {"replicas": 3}}}),
    ],
)
def test_a_world_on_s3_may_change_its_nats_while_stopped_and_its_password_at_any_time(change, before, after):
    assert change(ON_S3 | before, after) == ""


def test_one_server_and_one_account_are_each_spelt_one_way():
    def credentials(**claims):
        payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
        return f"-----BEGIN NATS USER JWT-----\neyJ0.{payload}.sig"

    one = NatsIdentity.of("nats://NATS", "ns", credentials(iss="ACCOUNT", sub="A", nats={}))
    other = NatsIdentity.of(
        "tls://nats.ns.svc:4222/", "far", credentials(iss="KEY", nats={"issuer_account": "ACCOUNT"})
    )
    assert one == other == NatsIdentity(frozenset({"nats.ns:4222"}), "account ACCOUNT")
    assert NatsIdentity.of("nats://me:a:b@nats", "ns") == NatsIdentity(frozenset({"nats.ns:4222"}), "user me")


@pytest.mark.parametrize(("size", "counts"), [(1, [2]), (3, [2, 2]), (100, [2, 33, 33, 33])])
def test_one_instance_of_each_pool_goes_first(size, counts):
    def workload(name, shard):
        return {"metadata": {"name": name, "labels": {SHARD_LABEL: shard}}, "spec": {"replicas": 1}}

    found = waves([*(workload(f"game-{n}", "game") for n in range(size)), workload("chat", "chat")])
    assert list(map(len, found)) == counts


def test_a_pool_whose_first_instance_is_stopped_still_tries_a_release_on_one(project):
    objects = project.plan(tier="staging", tag="1", shards={"game": {"pool_size": 4}}, stopped=["game"]).objects
    found = waves(each for each in objects if each["kind"] == "Deployment" and "-game-" in each["metadata"]["name"])
    assert [sum(each["spec"]["replicas"] for each in wave) for wave in found] == [1, 2]


def test_a_consent_counts_once(project):
    names = ["game", "game-2", "lobby"]

    def deploy(previous, url, retire):
        plan = project.plan(tier="staging", tag="1", pins={"nats": url}, retire=retire)
        record = Record.of(plan, previous, NatsIdentity.of(url, plan.namespace))
        return consent(losses(previous, record) if previous else [], record, retire)

    first = deploy(None, "nats://nats.first:4222", retire=[])
    moved = deploy(first.record, "nats://nats.second:4222", retire=names)
    assert moved.accepted
    assert not moved.refused

    moved_again = deploy(moved.record, "nats://nats.third:4222", retire=names)
    assert not moved_again.accepted
    assert "for an earlier change" in moved_again.refused[0]
