"""No setting is ignored or misread without a word."""

import re

import pytest

from support.objects import by_key, container, env
from worldstack import WorldstackError, WorldstackWarning
from worldstack.field_paths import leaves
from worldstack.planning.explain import explain

GAME = "Deployment/arena-game-shard"
STAGING, PRODUCTION = {"tier": "staging", "tag": "1"}, {"tier": "production", "tag": "1"}


def resources(**sides):
    return {"shards": {"game": {"resources": sides}}}


@pytest.mark.parametrize(
    "key", ["worldstack:stack.tag", "worldstack:tag", "worldstack:secrets.dsn", 'worldstack:stack["tag"]']
)
def test_a_key_that_was_set_without_path_is_refused(project, key):
    project.write("stacks/Pulumi.test.yaml", f"config:\n  worldstack:stack: {{tier: staging, tag: v1}}\n  {key}: v2\n")
    with pytest.raises(WorldstackError, match="use --path"):
        project.plan()


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"expires": 20270101}, 'expires: 20270101 is not a time, such as "2027-01-01"'),
        ({"expires": "20270101"}, "is not a time"),
        ({"shards": {"game": {"pool_size": True}}}, "pool_size: true is not a number"),
        ({"gate": {"replicas": True}}, "replicas: true is not a number"),
        (resources(limits={"memory": "512m"}), 'Did you mean "512Mi"?'),
        (resources(requests={"memory": "512"}), 'Did you mean "512Mi"?'),
        (resources(requests={"cpu": "500M"}), "is not a number of cores"),
        (resources(requests={"mem": "1Gi"}), '"mem" is not a resource'),
        ({"provisioned": {"db": {"storage_size": "10m"}}}, 'Did you mean "10Mi"?'),
        ({"gate": {"resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}}}, "above its limit"),
        ({"backups": {"schedule": "0 3 * * 7"}}, "sunday is 0"),
        ({"backups": {"schedule": "0 3 * * sat-sun"}}, "bad day-of-week"),
        ({"shards": {"game": {"mounts": {"/tmp": "x"}}}}, "already has a volume"),
        ({"shards": {"game": {"image": "r.example/a//b"}}}, "is not an image"),
        ({"foreign_keys": ["region"]}, "one of worldstack's own"),
        ({"foreign_keys": ["commit"]}, "one of worldstack's own"),
        ({"pins": {"db": "host=db password = hunter2"}}, "holds a password"),
        ({"pins": {"db": "postgres://me@corp:hunter2@db/g"}}, "holds a password"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_value_that_would_be_misread_is_refused(project, config, problem):
    with pytest.raises(WorldstackError, match=re.escape(problem)) as refusal:
        project.plan(**STAGING, **config)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ('snapshots = { bucket = "worlds" }', 'Add storage = "s3"'),
        ('snapshots = { storage = "s3", bucket = "s3://worlds" }', "a bucket's name alone"),
        ('snapshots = { storage = "s3", bucket = "worlds", endpoint = "minio:9000" }', "is not a URL"),
        ('unset = ["rooting"]', 'unset: "rooting" is not inherited'),
    ],
)
def test_a_tier_that_would_be_misread_is_refused(project, lines, problem):
    project.add_tiers(f'[new]\nextends = "staging"\n{lines}')
    with pytest.raises(WorldstackError, match=re.escape(problem)):
        project.plan(tier="new", tag="1")


@pytest.mark.parametrize("line", ["load = []", 'unset = ["load"]'])
def test_a_tier_can_unset_its_load_command(project, line):
    project.add_tiers(f'[new]\nextends = "local"\n{line}\n[newer]\nextends = "new"')
    assert not project.plan(tier="newer", tag="1").sources.tier.load


def test_a_tier_can_unset_any_part_and_set_it_anew(project):
    project.add_tiers(
        '[new]\nextends = "local"\nunset = ["routing", \'shards."*".resources\']\nrouting.host = "a.example"'
    )
    found = {each.name: (each.value, each.source) for each in explain(project.plan(tier="new", tag="1"))}
    assert "routing.port" not in found
    assert found["shards.game.resources.requests.cpu"] == ("250m", "default")


def test_turning_backups_on_keeps_the_inherited_store(project):
    project.add_tiers('[new]\nextends = "local"\nbackups = true')
    assert project.plan(tier="new", tag="1").game.has_backups


def test_a_part_of_a_secret_reference_can_be_overridden(project):
    project.add_tiers('[a]\nextends = "staging"\nshards.game.env.X = { secret = { name = "n", key = "k" } }')
    project.add_tiers('[b]\nextends = "a"\nshards.game.env.X.secret.key = "other"')
    assert env(by_key(project.plan(tier="b", tag="1").objects)[GAME])["X"] == "n/other"


def test_another_tools_key_can_be_declared_in_the_stack_or_the_tier(project):
    with pytest.raises(
        WorldstackError, match=r'Did you mean "tag"\? If it is another tool\'s, list it in foreign_keys'
    ):
        project.plan(**PRODUCTION, tags=["a"])
    project.add_tiers('[new]\nextends = "production"\nforeign_keys = ["regions"]')
    assert project.plan(tier="new", tag="1", tags=["a"], regions=[], foreign_keys=["tags"]).sources.config.tag == "1"


@pytest.mark.parametrize(
    ("given", "requested", "limit"),
    [({"requests": {"memory": "8Gi"}}, "8Gi", "8Gi"), ({"limits": {"memory": "200Mi"}}, "200Mi", "200Mi")],
)
@pytest.mark.parametrize("kind", ["nats", "db"])
def test_a_helpers_default_request_or_limit_follows_the_other(project, kind, given, requested, limit):
    plan = project.plan(**STAGING, pins={kind: "provision"}, provisioned={kind: {"resources": given}})
    found = container(by_key(plan.objects)[f"StatefulSet/arena-{kind}"])["resources"]
    assert (found["requests"]["memory"], found["limits"]["memory"]) == (requested, limit)


@pytest.mark.parametrize("tag", ["12e4567", "1.4@sha256:" + "a" * 64])
def test_ordinary_tags_are_accepted(project, tag):
    project.write("stacks/Pulumi.test.yaml", f"config:\n  worldstack:stack:\n    tier: staging\n    tag: {tag}\n")
    assert container(by_key(project.plan().objects)[GAME])["image"].endswith(f"/game:{tag}")


def test_the_http_port_of_a_collector_warns(project):
    with pytest.warns(WorldstackWarning, match="4317"):
        project.plan(**STAGING, pins={"otel": "http://collector:4318"})


def test_one_setting_sends_every_helpers_image_through_a_mirror(project):
    objects = project.plan(tier="local", image_mirror="mirror.example/hub/").objects
    images = {value.rpartition(":")[0] for path, value in leaves(objects) if path[-1] == "image"}
    assert {each.removeprefix("mirror.example/hub/") for each in images if not each.startswith("worldstack.local")} == {
        *(f"library/{name}" for name in ("nats", "postgres", "python", "haproxy")),
        "restic/restic",
        "open-telemetry/opentelemetry-collector-releases/opentelemetry-collector-k8s",
    }


@pytest.mark.parametrize(("eviction", "stops_karpenter"), [("allow", False), ("avoid", False), ("block", True)])
def test_only_a_blocked_eviction_stalls_a_drain_and_no_scratch_volume_keeps_a_node(project, eviction, stops_karpenter):
    template = by_key(project.plan(**STAGING, shards={"*": {"eviction": eviction}}).objects)[GAME]["spec"]["template"]
    annotations = template["metadata"]["annotations"]
    assert ("karpenter.sh/do-not-disrupt" in annotations) == stops_karpenter
    assert (
        annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"] == "tmp,keeper-tools,keeper-scratch"
    )
