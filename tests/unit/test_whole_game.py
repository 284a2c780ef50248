"""Migrations, services' routes, the database's address, transforms, monitoring and what a stack says of itself."""

import runpy

import pytest

from support import ROOT
from support.objects import by_key, container, env
from support.projects import ONE_SHARD
from worldstack import WorldstackError, urls
from worldstack.automation.environments.own_settings import as_config, parse_setting, updated
from worldstack.k8s.monitoring.manifests import DASHBOARD_FILE
from worldstack.k8s.objects.secrets import secrets_needed
from worldstack.operations.logs import readable

STAGING = {"tier": "staging", "tag": "1"}
MIGRATIONS = {"image_of": "scores", "args": ["migrate", "$HOME"]}
SHARD = "Deployment/arena-game-shard"


def test_a_migration_is_named_by_its_content_and_goes_between_the_database_and_the_game(project):
    def plan(**changes):
        return project.plan(**STAGING | {"migrations": MIGRATIONS, "pins": {"db": "provision"}} | changes)

    job, objects = plan().migration, by_key(plan().objects)
    assert (container(job)["image"], container(job)["args"]) == (
        "registry.example.com/arena/scores:1",
        ["migrate", "$$HOME"],
    )
    waves = [
        each["metadata"]["annotations"].get("argocd.argoproj.io/sync-wave", "0")
        for each in (objects["StatefulSet/arena-db"], job, objects[SHARD], objects["Deployment/arena-scores-service"])
    ]
    assert waves == ["-3", "-1", "0", "0"]
    assert plan(shards={"game": {"pool_size": 5}}).migration == job
    assert plan(tag="2").migration["metadata"]["name"] != job["metadata"]["name"]
    assert plan(asleep=True).migration is None
    with pytest.warns(match="none run, as the database is that of stack other"):
        assert plan(pins={"db": {"stack": "other"}}).migration is None


def test_a_tiers_database_reaches_the_shards_of_a_game_with_no_service_and_its_absence_stops_nothing(project):
    project.write("world.toml", ONE_SHARD.format(project="arena"))
    objects = project.plan(**STAGING).objects
    assert (env(by_key(objects)[SHARD])["DB_DSN"], secrets_needed(objects)) == ("game-db/uri", {})
    assert "DB_DSN" not in env(by_key(project.plan(**STAGING, pins={"db": "none"}).objects)[SHARD])


def test_a_service_has_a_command_and_a_url_of_its_own(project):
    scores = {"command": ["/service"], "args": ["$(X)"], "route": {"host": "api.{stack}.example.com"}}
    plan = project.plan(**STAGING, services={"scores": scores})
    assert container(by_key(plan.objects)["Deployment/arena-scores-service"])["args"] == ["$$(X)"]
    assert urls(plan.world, plan.game)["scores"] == "https://api.test.example.com"


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"migrations": {"args": ["up"]}}, "needs either image or image_of"),
        ({"migrations": {"image_of": "score", "args": ["up"]}}, 'Did you mean "scores"'),
        ({"migrations": {"image_of": "scores"}}, "needs a command or args"),
        ({"migrations": {"image": "m:1", "command": "migrate up"}}, "is not a list"),
        ({"services": {"scores": {"route": {"port": 80}}}}, r"one of its ports in world.toml, which are \[8081\]"),
        ({"monitoring": {"alerts": {"WorldDwon": False}}}, 'Did you mean "WorldDown"'),
        ({"transforms": ["nowhere.py"]}, "there is no file"),
        ({"data_scopes": ["Players"]}, 'Try "players"'),
    ],
)
def test_a_mistake_is_named(project, config, problem):
    with pytest.raises(WorldstackError, match=problem):
        project.plan(**STAGING | config)


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ('routing.cors = ["https://a.example/play"]', "with no path"),
        ('routing.cors = ["*"]\ngate = false', "by the gate"),
    ],
)
def test_cors_that_could_not_work_is_refused(project, lines, problem):
    project.add_tiers(f'[web]\nextends = "staging"\n{lines}')
    with pytest.raises(WorldstackError, match=problem):
        project.plan(tier="web", tag="1")


def transformed(project, body):
    shard = 'next(each for each in objects if each["kind"] == "Deployment" and "game" in each["metadata"]["name"])'
    project.write("mine.py", f"def transform(objects, stack):\n    shard = {shard}\n    {body}\n")
    return by_key(project.plan(**STAGING, transforms=["mine.py"]).objects)


def test_a_transform_adds_and_changes_objects_and_prints_to_stderr(project, capsys):
    added = '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": stack.name}, "data": {}}'
    objects = transformed(project, f'print("hi"); shard["spec"]["minReadySeconds"] = 9; objects.append({added})')
    assert (objects[SHARD]["spec"]["minReadySeconds"], capsys.readouterr()) == (9, ("", "hi\n"))
    assert objects["ConfigMap/test"]["metadata"]["labels"]["worldstack.dev/owner"] == "worldstack.test"


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ('shard["spec"]["replicas"] = 2', "keeps its world to one writer"),
        ("objects.remove(shard)", "may not remove or rename Deployment/arena-game-shard"),
        ("objects.append(dict(shard))", "declared twice"),
        ('shard["metadata"]["labels"].clear()', "which worldstack goes by"),
        ('shard["spec"]["minReadySeconds"] = "9"', "is not a whole number"),
        ('shard["spec"]["x"] = {1}', "must be plain data"),
        ("return shard", "must return a list"),
        ("return [*objects, 1]", "needs apiVersion"),
        ('shard["nothing"]', "mine.py, line 3: KeyError"),
        ("def", "SyntaxError"),
    ],
)
def test_a_transform_is_held_to_the_guards(project, body, problem):
    with pytest.raises(WorldstackError, match=problem):
        transformed(project, body)


def test_the_namespace_says_whose_it_is_and_what_it_may_hold(project):
    about = {
        "owner": "Ada <ada@example.com>",
        "purpose": "Load test",
        "expires": "2030-01-01",
        "data_scopes": ["players"],
    }
    found = project.plan(**STAGING, **about).objects[0]["metadata"]
    assert {"worldstack.dev/purpose": "load-test", "data-scope.worldstack.dev/players": "true"}.items() < found[
        "labels"
    ].items()
    assert found["annotations"]["worldstack.dev/stack-owner"] == about["owner"]
    assert found["annotations"]["worldstack.dev/expires"] == "2030-01-01T00:00:00+00:00"


def test_an_environments_own_settings_keep_text_as_text_and_can_be_taken_back():
    given = dict(map(parse_setting, ["MOTD=1.10 = yes", "shards.game.pool_size=2", "GONE=x"]))
    config = as_config(updated(updated({}, given, []), {}, ["shards.*.env.GONE"]))
    assert config == {"shards": {"*": {"env": {"MOTD": "1.10 = yes"}}, "game": {"pool_size": 2}}}


def test_a_setting_that_was_given_no_value_can_be_taken_back():
    kept = dict([parse_setting("shards.game.pool_size=")])
    assert updated(kept, {}, ["shards.game.pool_size"]) == {}


@pytest.mark.parametrize(
    "text",
    [
        "MOTD",
        "tier=production",
        "shards.game.pool_sise=2",
        "shards.game.pool_size=many",
        "=1",
        "shards=[",
        "NATS_URL=x",
    ],
)
def test_a_setting_that_an_environment_cannot_have_is_refused(text):
    with pytest.raises(WorldstackError, match="--set"):
        as_config(dict([parse_setting(text)]))


def test_an_alert_can_be_left_out_or_relabelled(project):
    alerts = {"*": {"labels": {"team": "play"}}, "WorldWiped": False, "WorldDown": {"labels": {"severity": "page"}}}
    objects = by_key(project.plan(**STAGING, monitoring={"rules": True, "alerts": alerts}).objects)
    rules = {
        each["alert"]: each["labels"]
        for each in objects["PrometheusRule/arena-monitoring"]["spec"]["groups"][0]["rules"]
    }
    assert not rules.keys() & {"WorldWiped", "BackupLate"}
    assert rules["WorldDown"] == {"severity": "page", "team": "play", "namespace": "arena-test"}


def test_the_dashboard_is_what_its_source_builds():
    built = runpy.run_path(ROOT / "sandbox/dashboard.py")["as_json"]()
    assert built == DASHBOARD_FILE.read_text(), "run: python sandbox/dashboard.py"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"level":"info","tick":7,"time":"12:00","message":"saved"}\n', "12:00 INFO  saved tick=7\n"),
        ('{"message":"\\u001b[2J"}\n', "\\x1b[2J\n"),
        ("panic: [1]\n", "panic: [1]\n"),
    ],
)
def test_the_engines_json_is_made_readable(line, expected):
    assert readable(line) == expected


def test_each_instance_of_a_pool_is_named_in_its_own_pod_and_a_users_variables_are_left_alone(project):
    own = {"OTEL_RESOURCE_ATTRIBUTES": "team=a", "WORLDSTACK_SERVICE": "mine"}
    shards = {"game": {"pool_size": 2}, "lobby": {"env": own}}
    objects = by_key(project.plan(**STAGING, pins={"otel": "collector:4317"}, shards=shards).objects)
    second = objects["Deployment/arena-game-2-shard"]
    (keeper,) = second["spec"]["template"]["spec"]["initContainers"]
    assert env(second)["CARDINAL_SHARD_ID"] == "game-2"
    assert env(second)["OTEL_RESOURCE_ATTRIBUTES"] == "shard.id=game,service.instance.id=game-2"
    assert {"name": "CARDINAL_SHARD_ID", "value": "game-2"} in keeper["env"]
    assert {"name": "WORLDSTACK_SERVICE", "value": "arena-game-2-shard"} in keeper["env"]
    assert own.items() <= env(objects["Deployment/arena-lobby-shard"]).items()
