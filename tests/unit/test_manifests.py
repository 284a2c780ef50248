import json
import re

import pytest
import yaml
from hypothesis import assume, given, settings

from support.objects import by_key, container, env, pod
from support.worlds import world_documents
from worldstack import ManifestOptions, SecretRef, WorldstackError, manifests, urls
from worldstack.world import parse_world
from worldstack.yaml_text import to_yaml

DSN = SecretRef(name="db", key="uri")
GAME = "Deployment/arena-game-shard"


def world(*shards, services=(), organization="studio"):
    document = {"organization": organization, "project": "arena", "shards": list(shards or [{"id": "game"}])}
    return parse_world(document | {"services": list(services)}, "world.toml")


def options(game, **changes):
    images = {name: f"registry.example.com/{name}:1" for name in game.sources}
    return ManifestOptions(
        **{"namespace": "play", "images": images, "nats_url": "nats://nats:4222", "auth_mode": "dev"} | changes
    )


def build(game=None, **changes):
    game = game or world()
    return by_key(manifests(game, options(game, **changes)))


def test_each_instance_is_a_deployment_and_a_service_and_nothing_else_is_made():
    assert list(build(world({"id": "game", "pool_size": 2}), snapshots={"guard": False})) == [
        GAME,
        "Service/arena-game-shard",
        "Deployment/arena-game-2-shard",
        "Service/arena-game-2-shard",
    ]


def test_a_shard_gets_what_every_engine_generation_reads():
    game = world({"id": "game", "pool_size": 2, "log_level": "warn", "tick_rate": 20, "mode": "leader"})
    objects = build(game, auth_mode="argus", argus_auth_url="https://auth.example/", otel_endpoint="http://otel:4317")
    assert env(objects["Deployment/arena-game-2-shard"]) == {
        "CARDINAL_REGION": "us-west1",
        "CARDINAL_ORG": "studio",
        "CARDINAL_PROJECT": "arena",
        "CARDINAL_SHARD_ID": "game-2",
        "CARDINAL_AUTH_MODE": "ARGUS",
        "CARDINAL_ARGUS_AUTH_URL": "https://auth.example",
        "CARDINAL_ARGUS_AUTH_GAME_ID": "studio/arena",
        "CARDINAL_DEBUG": "false",
        "CARDINAL_SNAPSHOT_STORAGE_TYPE": "JETSTREAM",
        "CARDINAL_SNAPSHOT_RATE": "100",
        "CARDINAL_TICK_RATE": "20",
        "CARDINAL_MODE": "LEADER",
        "NATS_URL": "nats://nats:4222",
        "LOG_LEVEL": "warn",
        "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "otel:4317",
        "OTEL_TRACE_SAMPLE_RATE": "0.01",
        "OTEL_EXPORTER_OTLP_ENDPOINT": "otel:4317",
        "OTEL_EXPORTER_OTLP_INSECURE": "true",
        "OTEL_RESOURCE_ATTRIBUTES": "shard.id=game,service.instance.id=game-2",
    }


@pytest.mark.parametrize(
    ("changes", "variables"),
    [
        ({}, {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_TRACE_SAMPLE_RATE": "0"}),
        ({"snapshots": "none"}, {"CARDINAL_SNAPSHOT_STORAGE_TYPE": "NOP"}),
        ({"snapshots": {"max_bytes": 5}}, {"CARDINAL_SNAPSHOT_STORAGE_MAX_BYTES": "5"}),
        (
            {"snapshots": {"storage": "S3", "bucket": "worlds", "endpoint": "http://s3:9000", "region": "eu-west-1"}},
            {
                "CARDINAL_SNAPSHOT_STORAGE_TYPE": "S3",
                "CARDINAL_S3_BUCKET": "worlds",
                "CARDINAL_S3_ENDPOINT": "http://s3:9000",
                "AWS_REGION": "eu-west-1",
            },
        ),
        ({"nats_url": SecretRef(name="nats", key="url")}, {"NATS_URL": "nats/url"}),
    ],
)
def test_options_become_variables(changes, variables):
    assert variables.items() <= env(build(**changes)[GAME]).items()


def test_the_dsn_goes_only_where_the_world_needs_a_database():
    assert env(build(db_dsn=DSN)[GAME])["DB_DSN"] == "db/uri"
    objects = build(world(services=[{"id": "a", "image": "a", "db": True}, {"id": "b", "image": "b"}]), db_dsn=DSN)
    dsns = {key: env(each).get("DB_DSN") for key, each in objects.items() if each["kind"] == "Deployment"}
    assert dsns == {GAME: "db/uri", "Deployment/arena-a-service": "db/uri", "Deployment/arena-b-service": None}


def test_a_config_db_has_a_service_without_ports_and_its_password_by_reference():
    database = {
        "id": "pg",
        "image": "postgres:18",
        "config_db": True,
        "env": {"POSTGRES_PASSWORD": "x", "NATS_URL": "mine"},
    }
    objects = build(world(services=[database]), db_dsn=DSN, config_db_password=SecretRef(name="db", key="password"))
    assert [port["port"] for port in objects["Service/arena-pg-service"]["spec"]["ports"]] == [5432]
    expected = {
        "POSTGRES_PASSWORD": "db/password",
        "POSTGRES_DB": "arena",
        "POSTGRES_USER": "postgres",
        "NATS_URL": "mine",
    }
    assert expected.items() <= env(objects["Deployment/arena-pg-service"]).items()


def test_settings_run_from_general_to_particular():
    amounts = {"requests": {"cpu": 100, "memory": 100}, "limits": {"cpu": 900, "memory": 900}}
    objects = build(
        world({"id": "game", "pool_size": 2, "resources": amounts}, {"id": "chat"}),
        pods={"labels": {"a": "pods", "b": "pods"}, "pull_secrets": ["registry"]},
        shards={
            "*": {"labels": {"b": "all"}, "resources": {"requests": {"cpu": "5m"}}},
            "game": {"env": {"X": "shard"}},
        },
        instances={"game-2": {"image": "canary:2", "env": {"Y": "own"}, "resources": {"limits": {"memory": "2Gi"}}}},
    )
    canary = objects["Deployment/arena-game-2-shard"]
    assert container(objects["Deployment/arena-chat-shard"])["resources"]["requests"] == {
        "cpu": "5m",
        "memory": "256Mi",
    }
    assert container(canary)["resources"] == {
        "requests": {"cpu": "100m", "memory": "100Mi"},
        "limits": {"cpu": "900m", "memory": "2Gi"},
    }
    assert (container(canary)["image"], env(canary)["X"], env(canary)["Y"]) == ("canary:2", "shard", "own")
    assert {"a": "pods", "b": "all"}.items() <= canary["spec"]["template"]["metadata"]["labels"].items()
    assert pod(canary)["imagePullSecrets"] == [{"name": "registry"}]


def test_growing_a_pool_or_changing_a_shard_changes_no_other_instance():
    game, routing = world({"id": "game"}, {"id": "chat"}), {"host": "play.example"}
    before = build(game, routing=routing)
    after = build(game, routing=routing, shards={"game": {"pool_size": 100}, "chat": {"image": "chat:2"}})
    assert [key for key in before if before[key] != after.get(key) and "-rehearsal-" not in key] == [
        "CronJob/arena-checkpoints",
        "ConfigMap/arena-gate-services",
        "ConfigMap/arena-gate-pools",
        "Deployment/arena-chat-shard",
    ]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"images": {}}, "shards.game.image: is missing"),
        ({"shards": {"gmae": {}}}, 'shards.gmae: world.toml has no such shard. Did you mean "game"?'),
        ({"stopped": ["game-2"]}, "stopped.game-2: world.toml has no such instance or service"),
        ({"shards": {"game": {"resources": {"requests": {"memory": "2Gi"}}}}}, "(2Gi) is above its limit (1Gi)"),
        ({"routing": {"host": "x" * 60 + "-{instance}.example"}}, "is not a DNS name"),
    ],
)
def test_options_that_do_not_fit_the_world_are_refused(changes, problem):
    with pytest.raises(WorldstackError, match=re.escape(problem)):
        build(**changes)


def test_an_error_in_the_options_does_not_print_a_password():
    with pytest.raises(ValueError, match="namespace") as refusal:
        options(world(), namespace="Bad", nats_url="nats://me:hunter2@nats", db_dns="postgres://me:hunter2@db")
    assert "hunter2" not in str(refusal.value)


def test_every_spelling_of_the_organization_is_routed():
    game, routing = world(organization="Big_Studio"), {"host": "play.example", "tls_secret": "cert"}
    rule = build(game, routing=routing, gate=False)["Ingress/arena-game-shard"]["spec"]["rules"][0]
    assert [
        each["path"].removesuffix("/worldengine.cardinal.v1.CardinalService") for each in rule["http"]["paths"]
    ] == [
        "/big-studio/arena/game",
        "/arena/game",
        "/Big_Studio/arena/game",
    ]
    (rule,) = build(game, routing=routing)["Ingress/arena-gate"]["spec"]["rules"]
    assert [each["path"] for each in rule["http"]["paths"]] == ["/big-studio/arena", "/arena", "/Big_Studio/arena"]
    assert urls(game, options(game, routing=routing)) == {"game": "https://play.example/big-studio/arena/game"}


@pytest.mark.parametrize(
    "routing", [{}, {"kind": "ingress", "host": "{instance}.x"}, {"kind": "gateway", "gateway": {"name": "g"}}]
)
@pytest.mark.parametrize("debug", [False, True])
def test_the_debug_service_is_routed_only_with_debug(routing, debug):
    assert ("DebugService" in json.dumps(build(routing=routing, debug=debug))) == debug


@pytest.mark.parametrize(("gate", "name"), [(True, "arena-gate"), (False, "arena-game-shard")])
def test_gke_gets_policies_in_place_of_route_timeouts(gate, name):
    routing = {"kind": "gateway", "gateway": {"name": "public"}}
    plain, gke = build(routing=routing, gate=gate), build(routing=routing | {"gke": True}, gate=gate)
    assert plain[f"HTTPRoute/{name}"]["spec"]["rules"][0]["timeouts"] == {"request": "0s"}
    assert "timeouts" not in json.dumps(gke[f"HTTPRoute/{name}"])
    assert gke[f"HealthCheckPolicy/{name}"]["spec"]["default"]["config"]["type"] == "TCP"
    assert gke[f"GCPBackendPolicy/{name}"]["spec"]["default"]["timeoutSec"] > 30


@pytest.mark.parametrize("name", ["on", "null", "y", "1e3", "0o7", "123", "no"])
def test_an_id_that_looks_like_another_type_is_quoted(name):
    objects = list(build(world({"id": name})).values())
    assert list(yaml.safe_load_all(to_yaml(objects))) == objects
    assert f"worldstack.dev/instance: '{name}'" in to_yaml(objects)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(world_documents)
def test_any_accepted_world_gives_lawful_and_distinct_names(document):
    try:
        game = parse_world(document, "world.toml")
    except WorldstackError:
        assume(False)
    objects = manifests(game, options(game, routing={"host": "play.example"}))
    assert len(by_key(objects)) == len(objects)
    for each in objects:
        assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", each["metadata"]["name"])
        assert all(len(value) <= 63 for value in each["metadata"]["labels"].values())


def test_changing_one_object_in_place_changes_no_other_and_no_later_result(project):
    plan = project.plan(tier="local", shards={"game": {"pool_size": 2}})
    objects = manifests(plan.world, plan.game)
    expected = json.loads(json.dumps(objects))
    first, *others = [
        each for each in objects if each["metadata"]["name"].endswith("-shard") and "template" in each["spec"]
    ]
    first["spec"]["template"]["spec"]["containers"][0]["startupProbe"]["periodSeconds"] = 99
    assert all(each in expected for each in others)
    assert manifests(plan.world, plan.game) == expected
