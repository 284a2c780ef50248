"""Who may sleep and who is woken, and the objects that let the gate do it."""

import pytest

from worldstack import WorldstackError
from worldstack.cli.previews import as_text
from worldstack.history.changes import Step, changes_of
from worldstack.history.previews import Preview
from worldstack.history.requests import requests_change
from worldstack.k8s.objects.common import key_of
from worldstack.keeper.formats.announcements import WorldNews
from worldstack.keeper.formats.gate import POOLS_FILE, Pool, pools_from_json
from worldstack.keeper.gate.sleepers import Cause, Sleepers

NOW = 10_000
POOL = ["game", "game-2", "game-3", "game-4"]
SLEEPY = {"game": {"sleep_after": "15m", "pool_size": 3}}


def sleepers(awake=(), keep_awake=0, wakes_a_minute=30, pods=1):
    """`awake` has the seconds since each instance was used, or None if nobody has used it since it woke."""
    found = Sleepers(wakes_a_minute, lambda name: pods if name in awake else 0)
    found.configure([Pool(POOL, {name: name for name in POOL}, 900, keep_awake, [])])
    for name, seconds in dict(awake).items():
        found.note_news(WorldNews(name, is_open=True, idle_seconds=seconds or 0, was_used=seconds is not None), NOW)
    return found


def test_an_instance_sleeps_only_if_no_gate_has_seen_it_used_and_it_has_one_pod():
    found = sleepers({"game": 899, "game-2": 900, "game-3": 900})
    found.note_use("game-3", NOW - 1)
    assert [name for name in POOL if found.may_sleep(name, NOW)] == ["game-2"]
    assert not sleepers({"game": 900}, pods=2).may_sleep("game", NOW)


def test_keep_awake_keeps_that_many_idle_instances_and_replaces_one_that_is_used():
    found = sleepers({"game": 5, "game-2": 1000, "game-3": 1000}, keep_awake=1)
    assert [name for name in POOL if found.may_sleep(name, NOW)] == ["game-3"]

    found = sleepers({"game": 5, "game-2": None}, keep_awake=1)
    assert list(found.to_wake([], [], NOW)) == []
    found.note_use("game-2", NOW)
    assert list(found.to_wake([], [], NOW)) == [("game-3", Cause.SPARE)]
    found.note_wake("game-3", Cause.SPARE, NOW)
    assert list(found.to_wake([], [], NOW + 1)) == []


def test_requests_wake_no_more_than_the_cap_in_a_minute_and_leave_shards_their_own():
    found = sleepers(wakes_a_minute=2)
    woken = []
    for name, cause in found.to_wake(["game", "game-2", "game-3", "stopped"], ["game-4"], NOW):
        found.note_wake(name, cause, NOW)
        woken.append(name)
    assert woken == ["game", "game-2", "game-4"]
    assert list(found.to_wake(["game-3"], [], NOW + 59)) == []
    assert list(found.to_wake(["game-3"], [], NOW + 61)) == [("game-3", Cause.REQUEST)]


def objects(project, **config):
    return {key_of(each): each for each in project.plan(tier="local", **config).objects}


def test_a_sleeper_declares_no_replicas_and_sleep_restarts_no_shard(project):
    awake = objects(project, shards={"game": {"pool_size": 3}})
    sleepy = objects(project, shards=SLEEPY, stopped=["game-3"])
    names = [f"Deployment/arena-{name}-shard" for name in ("game", "game-2", "game-3", "lobby")]
    assert [sleepy[name]["spec"].get("replicas") for name in names] == [None, None, 0, 1]
    assert all(sleepy[name]["spec"]["template"] == awake[name]["spec"]["template"] for name in names)


def test_only_the_gates_control_container_may_scale_and_only_the_sleepers(project):
    found = objects(project, shards=SLEEPY, stopped=["game-3"])
    (scaling,) = found["Role/arena-gate-pools"]["rules"]
    assert scaling["resources"] == ["deployments/scale"]
    assert scaling["resourceNames"] == ["arena-game-shard", "arena-game-2-shard"]
    assert [each["name"] for each in found["RoleBinding/arena-gate-pools"]["subjects"]] == ["arena-gate"]

    pods = {key: each["spec"]["template"]["spec"] for key, each in found.items() if "template" in each.get("spec", {})}
    assert [key for key, pod in pods.items() if pod.get("serviceAccountName")] == ["Deployment/arena-gate"]
    gate = pods["Deployment/arena-gate"]
    containers = gate["containers"] + gate["initContainers"]
    holders = [each["name"] for each in containers if any(mount["name"] == "token" for mount in each["volumeMounts"])]
    assert (holders, gate["automountServiceAccountToken"]) == (["control"], False)


def test_a_gate_with_no_sleeper_may_scale_nothing(project):
    found = objects(project, shards=SLEEPY, stopped=["game", "game-2", "game-3"])
    assert [key for key in found if key.startswith("Role/")] == ["Role/arena-gate"]


def test_the_instance_that_soaks_a_release_stays_awake(project):
    found = objects(project, shards={"game": SLEEPY["game"] | {"soak": "1m"}})
    pools = pools_from_json(found["ConfigMap/arena-gate-pools"]["data"][POOLS_FILE])
    assert [list(each.sleepers) for each in pools if each.sleepers] == [["game-2", "game-3"]]


def test_a_stack_can_keep_a_shard_awake_that_its_tier_lets_sleep(project):
    project.add_tiers('[sleepy]\nextends = "local"\nshards."*".sleep_after = "15s"')
    found = project.plan(tier="sleepy", shards={"lobby": {"sleep_after": False}}).objects
    shards = {each["metadata"]["name"]: each["spec"] for each in found if each["kind"] == "Deployment"}
    assert ("replicas" in shards["arena-game-shard"], "replicas" in shards["arena-lobby-shard"]) == (False, True)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"shards": SLEEPY, "gate": False}, "only the gate can wake a world"),
        ({"shards": SLEEPY, "gate": {"kept_commands": 0}}, "would miss other shards' commands"),
        ({"shards": {"game": {"sleep_after": 900}}}, '"900" is not a length of time'),
        ({"shards": {"game": {"sleep_after": True}}}, "is not a length of time"),
        ({"shards": {"game": {"sleep_after": "1s"}}}, 'Give at least "5s"'),
        ({"shards": {"game": {"sleep_through": ["a b"]}}}, "is not the name of a command"),
    ],
)
def test_sleep_that_cannot_work_is_refused(project, config, problem):
    with pytest.raises(WorldstackError, match=problem):
        project.plan(tier="local", **config)


def previewed(project, before, after, asleep=()):
    old, new = objects(project, **before), objects(project, **after)
    steps = [Step(old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
    steps = [each for each in steps if each.kind != "Job"]
    requests = requests_change(list(old.values()), steps)
    return as_text(Preview("test", changes_of(steps, asleep), requests=requests if requests.is_any else None))


def test_a_preview_says_how_the_requests_change(project):
    text = previewed(
        project, {}, {"shards": {"game": {"pool_size": 4}}, "provisioned": {"db": {"storage_size": "3Gi"}}}
    )
    assert "CPUs (+0.06), " in text
    assert "MiB of memory (+224), 5 GiB of storage (+2)" in text
    assert "asks for" not in previewed(project, {"tag": "v1"}, {"tag": "v2"})

    text = previewed(project, {}, {"shards": {"game": {"sleep_after": "15m"}}})
    assert "With all asleep that may be" in text
    assert "MiB of memory (-224)" in text


def test_a_preview_does_not_count_a_sleeper_among_those_whose_players_notice(project):
    shards = {"*": {"sleep_after": "15m"}}
    text = previewed(project, {"shards": shards, "tag": "v1"}, {"shards": shards, "tag": "v2"}, ["game-2", "lobby"])
    assert "1 instance would be handed over" in text
    assert "shard lobby will sleep on, and wake with this: image" in text


def test_a_preview_says_what_a_restart_of_nats_costs(project):
    text = previewed(project, {}, {"provisioned": {"nats": {"sync_interval": "5s"}}})
    assert "NATS would restart, which stalls each world" in text
    assert "each command to another shard for up to 10 s" in text
