"""Which objects a run may leave out. tests/cluster/test_shortcut.py compares such runs with whole ones."""

import json

import pytest

from worldstack.field_paths import with_value
from worldstack.history.unchanged import Delivered, unchanged_objects
from worldstack.k8s.objects.common import key_of
from worldstack.k8s.objects.declaration import without_seeds

SHARD = "Deployment/arena-game-shard"
CONFIG = {"tier": "staging", "tag": "1"}
ENGINE = ("spec", "template", "spec", "containers", "shard")


def keys(plan, state):
    return unchanged_objects(plan, state).keys


def delivered(plan):
    objects = json.loads(json.dumps(list(map(without_seeds, plan.objects))).replace("<pending:", "<known:"))
    return {key_of(each): Delivered(each, each | {"status": {}}) for each in objects}


@pytest.mark.parametrize(
    "settings",
    [{}, {"pins": {"db": {"pulumi_secret": "db"}}}, {"shards": {"*": {"sleep_after": "15m"}}}],
    ids=["plain", "a secret address", "a seeded field"],
)
def test_the_objects_of_instances_are_left_out_and_no_others(project, settings):
    project.configure("test", **CONFIG, **settings)
    project.append("stacks/Pulumi.test.yaml", "  worldstack:secrets: {db: {secure: unread}}")
    plan = project.plan()
    assert set(keys(plan, delivered(plan))) == {
        f"{kind}/arena-{name}-shard" for kind in ("Deployment", "Service") for name in ("game", "game-2", "lobby")
    }


@pytest.mark.parametrize(
    "change",
    [{"instances": {"game": {"env": {"MOTD": "hello"}}}}, {"client_side": [SHARD]}],
    ids=["a value", "its way"],
)
def test_a_changed_object_is_not_left_out(project, change):
    before = delivered(project.plan(**CONFIG))
    usual = set(keys(project.plan(), before))
    assert usual - set(keys(project.plan(**CONFIG, **change), before)) == {SHARD}


@pytest.mark.parametrize(("field", "value"), [("image", "another"), ("ports", []), ("resources", None)])
def test_an_object_that_a_refresh_has_found_changed_is_not_left_out(project, field, value):
    plan = project.plan(**CONFIG)
    state = delivered(plan)
    state[SHARD] = state[SHARD]._replace(live=with_value(state[SHARD].live, (*ENGINE, field), value))
    assert SHARD not in keys(plan, state)
