import re

import pytest

from support import ROOT
from support.objects import by_key, container, env
from support.projects import ONE_SHARD
from worldstack import WorldstackError, WorldstackWarning
from worldstack.history.checks.pins import stack_pin_error
from worldstack.history.record import Record
from worldstack.history.stored import load_history
from worldstack.inputs.project import Project
from worldstack.inputs.sources import load_sources
from worldstack.planning.plan import plan

GAME = "Deployment/arena-game-shard"
STAGING, PRODUCTION = {"tier": "staging", "tag": "1"}, {"tier": "production", "tag": "1"}


def workloads(stack):
    return {each["metadata"]["name"] for each in stack.objects if each["kind"] in ("Deployment", "StatefulSet")}


def shard_patch(**spec):
    return {"patches": [{"target": GAME, "merge": {"spec": spec}}]}


@pytest.mark.parametrize("stack", ["staging", "production"])
def test_the_remote_stacks_provision_nothing(stack):
    names = workloads(plan(load_sources(Project.find(ROOT), stack)))
    assert all(name.endswith(("-shard", "-service", "-gate")) for name in names)


def test_local_provisions_postgres_unless_the_stack_wants_none(project):
    assert {"arena-nats", "arena-otel", "arena-db"} < workloads(project.plan(tier="local"))
    project.write("world.toml", ONE_SHARD.format(project="arena"))
    assert workloads(project.plan(tier="local", pins={"db": "none"})) == {
        "arena-nats",
        "arena-otel",
        "arena-gate",
        "arena-game-shard",
    }


@pytest.mark.parametrize(
    ("pins", "variable", "value"),
    [
        ({}, "NATS_URL", "nats://nats.platform:4222"),
        ({"nats": " Provision "}, "NATS_URL", "arena-nats/url"),
        ({"nats": {"address": "tls://n:4222", "credentials": {"name": "c", "key": "k"}}}, "NATS_URL", "tls://n:4222"),
        ({}, "DB_DSN", "game-db/uri"),
        ({"db": "postgres://game@db.platform/game"}, "DB_DSN", "postgres://game@db.platform/game"),
        ({"db": {"stack": "other"}}, "DB_DSN", "arena-references/db"),
        ({"otel": "provision"}, "OTEL_EXPORTER_OTLP_ENDPOINT", "arena-otel.arena-test.svc:4317"),
        ({"otel": {"secret": {"name": "o", "key": "k"}}}, "OTEL_EXPORTER_OTLP_ENDPOINT", "o/k"),
        ({"auth": "dev"}, "CARDINAL_AUTH_MODE", "DEV"),
    ],
)
def test_a_reference_falls_to_the_tier_unless_it_is_pinned(project, pins, variable, value):
    assert env(by_key(project.plan(**STAGING, pins=pins).objects)[GAME])[variable] == value


def test_a_second_region_is_a_few_lines(project):
    project.add_tiers(
        '[eu]\nextends = "production"\ncontext = "prod-eu"\nregion = "eu-west1"\nreferences.db = "provision"'
    )
    stack = project.plan(tier="eu", tag="1")
    variables = env(by_key(stack.objects)[GAME])
    assert (stack.sources.tier.context, stack.sources.tier.protected) == ("prod-eu", True)
    assert (variables["CARDINAL_REGION"], variables["DB_DSN"], variables["NATS_URL"]) == (
        "eu-west1",
        "arena-db/uri",
        "game-nats/url",
    )


def test_a_stack_sets_images_pools_and_storage(project):
    objects = by_key(
        project.plan(
            tier="ephemeral",
            tag="1.10",
            storage_class="fast",
            host="{stack}.{region}.example",
            shards={"lobby": {"image": "other/lobby:{tag}", "pool_size": 2}},
            instances={"lobby-2": {"image": "other/{shard}:canary"}},
        ).objects
    )
    images = [container(objects[f"Deployment/arena-{name}-shard"])["image"] for name in ("game", "lobby", "lobby-2")]
    assert images == ["registry.example.com/arena/game:1.10", "other/lobby:1.10", "other/lobby:canary"]
    assert {
        each["spec"]["storageClassName"] for each in objects.values() if each["kind"] == "PersistentVolumeClaim"
    } == {"fast"}
    assert objects["Ingress/arena-gate"]["spec"]["rules"][0]["host"] == "test.us-west1.example"


def test_a_tier_caps_the_pools_of_world_toml(project):
    project.write("world.toml", ONE_SHARD.format(project="arena") + "pool_size = 50")
    assert [each.id for each in project.plan(tier="ephemeral", tag="1").world.instances] == ["game", "game-2"]


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"tier": "stagin"}, 'tier: tiers.toml has no "stagin". Did you mean "staging"?'),
        ({"tag": "1"}, "tier: is missing"),
        ({"tier": "staging"}, "needs a tag"),
        (STAGING | {"context": "prod-eu"}, "context: can only be set in tiers.toml"),
        (STAGING | {"references": {}}, "Use pins here"),
        (STAGING | {"world": "nowhere.toml"}, 'world: there is no file "nowhere.toml"'),
        (STAGING | {"namespace": "My Game"}, 'Try "my-game"'),
        (PRODUCTION | {"pins": {"auth": "dev"}}, 'pins.auth: "dev" trusts any caller'),
        (PRODUCTION | {"namespce": "x"}, 'namespce: is not a setting. Did you mean "namespace"?'),
        (PRODUCTION | {"shards": {"game": {"env": {"CARDINAL_DEBUG": "true"}}}}, "CARDINAL_DEBUG cannot be set here"),
        (PRODUCTION | {"pins": {"database": "provision"}}, "pins.database: is not a setting"),
        (PRODUCTION | {"stop": ["game"]}, 'Did you mean "stopped"?'),
        (STAGING | {"pins": {"nats": {"address": None}}}, "exactly one of"),
        (STAGING | {"pins": {"nats": "none"}}, "every shard needs NATS"),
        (STAGING | {"pins": {"db": "none"}}, "pins.db: a service sets db = true"),
        (STAGING | {"pins": {"otel": "off"}}, 'Did you mean "none"?'),
        (STAGING | {"pins": {"otel": False}}, 'Write "provision" or "none"'),
        (STAGING | {"pins": {"otel": "https://otlp.example:4317"}}, "export_to"),
        (STAGING | {"pins": {"db": "postgres://me:hunter2@db/x"}}, "pins.db.address: holds a password"),
        (STAGING | {"pins": {"db": {"stack": "a", "pulumi_secret": "b"}}}, "exactly one of"),
        (STAGING | {"pins": {"db": {"stack": "test"}}}, "cannot borrow from itself"),
        (STAGING | {"pins": {"db": {"pulumi_secret": "dsn"}}}, 'worldstack:secrets has no "dsn"'),
        (
            STAGING | {"shards": {"game": {"env": {"KEY": {"secure": "v1:hunter2"}}}}},
            "shards.game.env.KEY: is a Pulumi secret",
        ),
        (STAGING | {"shards": {"game": {"resources": {"limits": {"memory": 512}}}}}, "512 has no unit"),
        (STAGING | {"shards": {"game": {"seed": ["replicas"]}}}, '"replicas" must be "image"'),
        ({"tier": "ephemeral", "tag": "1", "shards": {"game": {"pool_size": 3}}}, "over the cap of tier ephemeral"),
        (STAGING | shard_patch(replicas=2), "keeps its world to one writer"),
        (STAGING | shard_patch(strategy={"rollingUpdate": {"maxUnavailable": 1}}), "keeps its world to one writer"),
        (
            PRODUCTION
            | shard_patch(
                template={
                    "spec": {"containers": [{"name": "shard", "env": [{"name": "CARDINAL_AUTH_MODE", "value": "DEV"}]}]}
                }
            ),
            "has a setting of its own",
        ),
        (STAGING | {"patches": [{"target": "Deployment/gaem"}]}, '"Deployment/gaem" matches no object'),
        (STAGING | {"objects": [{"kind": "ConfigMap"}]}, "needs apiVersion, kind and metadata.name"),
        (STAGING | {"objects": ["missing.yaml"]}, "missing.yaml: No such file"),
        (
            STAGING
            | {
                "objects": [
                    {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "hunter2"}}
                ]
            },
            "Secret/s holds secret values",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_stack_config_is_refused_with_the_way_out(project, config, problem):
    with pytest.raises(WorldstackError, match=re.escape(problem)) as refusal:
        project.plan(**config)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("target", "each_instance", "routes"),
    [
        ("Ingress/*", False, {"arena-gate"}),
        ("Ingress/arena-game-*", True, {"arena-game-shard", "arena-game-2-shard", "arena-lobby-shard"}),
        ("Middleware/arena-strip-prefix", True, {"arena-game-shard", "arena-game-2-shard", "arena-lobby-shard"}),
    ],
)
def test_routes_can_be_patched_and_they_lead_to_the_gate(project, target, each_instance, routes):
    patch = {"target": target, "merge": {"metadata": {"labels": {"patched": "yes"}}}}
    objects = project.plan(**STAGING, gate={"route_each_instance": each_instance}, patches=[patch]).objects
    found = {each["metadata"]["name"]: each["spec"]["rules"][0] for each in objects if each["kind"] == "Ingress"}
    assert found.keys() == routes
    assert {path["backend"]["service"]["name"] for rule in found.values() for path in rule["http"]["paths"]} == {
        "arena-gate"
    }
    assert any("patched" in each["metadata"]["labels"] for each in objects)


def test_a_patch_of_one_instances_route_is_refused_while_they_share_one(project):
    patch = {"target": "Ingress/arena-game-shard", "merge": {"metadata": {"labels": {"patched": "yes"}}}}
    with pytest.raises(WorldstackError, match='"Ingress/arena-game-shard" matches no object'):
        project.plan(**STAGING, patches=[patch])


def test_a_protected_tier_has_two_gates_whose_budget_lets_a_drain_through(project):
    objects = by_key(project.plan(**PRODUCTION, network_policies={"routers": {"namespaces": ["traefik"]}}).objects)
    assert objects["Deployment/arena-gate"]["spec"]["replicas"] == 2
    assert objects["PodDisruptionBudget/arena-gate"]["spec"]["maxUnavailable"] == 1
    assert objects["NetworkPolicy/arena-gates"]["spec"]["ingress"][1]["ports"] == [{"port": 8080, "protocol": "TCP"}]


def test_all_of_a_stack_configs_problems_come_at_once(project):
    with pytest.raises(WorldstackError, match=r"stacks/Pulumi\.test\.yaml: 4 problems"):
        project.plan(**PRODUCTION, pins={"auth": "dev"}, shards={"gmae": {}, "game": {"pool_size": 0}}, debug=True)


@pytest.mark.parametrize(
    ("tier", "problem"),
    [
        ('extends = "production"\ndebug = true', "new.debug: lets anyone"),
        ('extends = "production"\nsnapshots = "none"', 'new.snapshots: "none" loses every world'),
        ('extends = "production"\nreferences.auth = "dev"', 'new.references.auth: "dev" trusts any caller'),
        ('extends = "new"\ncontext = "x"', "goes in a circle"),
        ('extends = "prodution"\ncontext = "x"', 'Did you mean "production"?'),
        ('extends = "staging"\nprotect = true', 'new.protect: is not a setting. Did you mean "protected"?'),
        ('extends = "staging"\nimage = "r/{shrad}"', 'Did you mean "shard"?'),
        ('extends = "staging"\nrouting.kind = "ingress"', "its host needs {instance}"),
        ('context = "x"\nimage = "r/{shard}"', "3 problems"),
    ],
)
def test_a_bad_tier_is_refused(project, tier, problem):
    project.add_tiers(f"[new]\n{tier}")
    with pytest.raises(WorldstackError, match=re.escape(problem)):
        project.plan(tier="new", tag="1")


def test_foreign_keys_pass_and_near_misses_warn(project):
    project.plan(**STAGING, team="play", budget={"monthly": 10}, name="x", description="y", slack="#z")
    advice = r'shards.game.poolSize: is not a setting. Did you mean "pool_size"\? It is ignored'
    with pytest.warns(WorldstackWarning, match=advice):
        project.plan(**STAGING, shards={"game": {"poolSize": 3}})


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ("tag: 9505540", "tag: 9505540 is not text. Put it in quotes."),
        ("tag: 1.10", "tag: 1.10 is not text. Put it in quotes."),
        ("tag: 1234e56", "tag: 1234e56 is not text"),
        ("tag: a\n    tag: b", '"tag" is given twice (line 5)'),
        ("tag: [", "is not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_yaml_that_would_be_misread_is_refused(project, lines, problem):
    project.write("stacks/Pulumi.test.yaml", f"config:\n  worldstack:stack:\n    tier: staging\n    {lines}\n")
    with pytest.raises(WorldstackError, match=re.escape(problem)):
        project.plan()


def test_yaml_is_read_as_pulumi_reads_it(project):
    text = "config:\n  worldstack:stack:\n    tier: staging\n    tag: on\n"
    text += "    shards: {game: {env: {AT: 12:30, DAY: 2026-01-01}}}\n"
    (project.root / "stacks/Pulumi.test.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    shard = by_key(project.plan().objects)[GAME]
    assert (container(shard)["image"][-3:], env(shard)["AT"], env(shard)["DAY"]) == (":on", "12:30", "2026-01-01")


@pytest.mark.parametrize(
    ("lender", "address", "same_cluster", "reason"),
    [
        (STAGING | {"pins": {"db": "provision"}}, "postgres://db.ns.svc/x", True, None),
        (STAGING | {"pins": {"db": "postgres://db.example/x"}}, "postgres://db.example/x", False, None),
        (STAGING | {"pins": {"db": "provision"}}, "postgres://db.ns.svc/x", False, "another cluster"),
        (STAGING, None, True, "which others cannot use"),
        (STAGING | {"pins": {"db": "postgres://db/x"}}, "postgres://db/x", True, "short name"),
        (PRODUCTION | {"pins": {"db": "provision"}}, "postgres://db.ns.svc/x", True, "it is protected"),
        (
            STAGING | {"pins": {"db": "provision"}, "network_policies": {"routers": {}}},
            "postgres://db.ns.svc/x",
            True,
            "shut out",
        ),
    ],
)
def test_a_stack_pin_that_could_not_connect_has_a_reason(project, lender, address, same_cluster, reason):
    record = Record.of(project.plan("lender", **lender))
    found = stack_pin_error(
        project.plan(**STAGING, pins={"db": {"stack": "lender"}}), "db", record, address, same_cluster
    )
    assert reason in found if reason else found is None


def test_a_record_survives_pulumis_floats_and_refuses_a_newer_version(project):
    stack = project.plan(**STAGING)
    output = Record.of(stack).to_output()
    output["world"]["shards"][0]["pool_size"] = 2.0
    assert load_history({"record": output | {"version": 1.0}}, "test").record.deployed_world == stack.world
    with pytest.raises(WorldstackError, match="newer worldstack"):
        load_history({"record": output | {"version": 2.0}}, "test")
