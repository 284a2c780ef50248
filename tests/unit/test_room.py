"""Whether a deploy's pods fit, on nodes and under quotas that the tests describe."""

import pytest

from worldstack.automation.doctor import cluster as doctor
from worldstack.history.checks.room import Room, shortages
from worldstack.k8s.objects.amounts import pod_amounts

GAME = "Deployment/arena-game-shard"
ONE_CORE = {"resources": {"requests": {"cpu": "990m"}}}  # With its keeper.


def node(cpu, name="one", **spec):
    allocatable = {"cpu": cpu, "memory": "64Gi", "pods": "110"}
    return {"metadata": {"name": name, "labels": {"pool": name}}, "spec": spec, "status": {"allocatable": allocatable}}


def quota(hard, used):
    return {"metadata": {"name": "team"}, "spec": {"hard": hard}, "status": {"used": used}}


@pytest.fixture
def short_of(project):
    """For a new release of `game`, whose old pod runs on the first node."""

    def find(room, is_running=True, rehearsal=False, **settings):
        objects = project.plan(
            tier="staging", tag="1", rehearsal=rehearsal, shards={"game": ONE_CORE | settings}
        ).objects
        (game,) = (
            each for each in objects if each["kind"] == "Deployment" and "game-shard" in each["metadata"]["name"]
        )
        if is_running:
            template = game["spec"]["template"]
            place = template["metadata"] | {"namespace": "arena-test"}
            room.pods = [{"metadata": place, "spec": template["spec"] | {"nodeName": "one"}}]
        return "\n".join(shortages(objects, {GAME}, room))

    return find


def test_a_release_needs_room_for_a_second_pod(short_of):
    assert short_of(Room([node("2")])) == ""
    assert short_of(Room([node("1999m")]), is_running=False) == ""
    assert short_of(Room([node("1999m")]), second_pod=False) == ""
    assert short_of(Room([node("1999m")])) == (
        "There is no room for arena-game-shard: a pod needs 1000m of cpu, and no node has room for it. It will wait "
        "until one has. That is the second pod of a rollout, which `second_pod = false` does without."
    )


def test_the_rehearsal_needs_room_too(short_of):
    assert "no room for arena-rehearsal-game-" in short_of(Room([node("1500m")]), rehearsal=True)


def test_only_nodes_that_would_take_the_pod_count(short_of):
    nodes = [node("1"), node("8", "big", taints=[{"key": "games", "effect": "NoSchedule"}])]
    tolerant = {"tolerations": [{"key": "games", "operator": "Exists"}]}
    assert "no node has room" in short_of(Room(nodes))
    assert short_of(Room(nodes), **tolerant) == ""
    assert "no node has room" in short_of(Room(nodes), node_selector={"pool": "one"}, **tolerant)
    assert "fits its node_selector" in short_of(Room(nodes), node_selector={"pool": "gone"})


@pytest.mark.parametrize(
    ("hard", "used", "shortage"),
    [
        ({"cpu": "2"}, {"cpu": "1"}, ""),
        ({"limits.cpu": "3"}, {"limits.cpu": "2"}, "needs 2000m of limits.cpu, and ResourceQuota team has 1000m left"),
        ({"requests.memory": "1Gi"}, {"requests.memory": "800Mi"}, "has 224Mi left"),
        ({"pods": "5"}, {"pods": "5"}, "needs 1 of pods"),
        ({"services": "1"}, {"services": "1"}, ""),
    ],
)
def test_a_quota_is_counted_even_if_the_nodes_cannot_be_read(short_of, hard, used, shortage):
    found = short_of(Room(quotas=[quota(hard, used)]))
    assert shortage in found
    assert bool(found) == bool(shortage)


def test_a_quota_on_limits_needs_a_limit_from_the_container_or_a_limit_range(project):
    objects = project.plan(tier="staging", tag="1").objects
    room = Room(quotas=[quota({"limits.cpu": "100"}, {})])
    assert "needs limits.cpu, and container proxy has none" in shortages(objects, {"Deployment/arena-gate"}, room)[0]
    room.limit_ranges = [{"spec": {"limits": [{"type": "Container", "default": {"cpu": "1"}}]}}]
    assert shortages(objects, {"Deployment/arena-gate"}, room) == []


def test_a_first_deploy_that_fits_may_leave_no_room_for_the_next(project):
    objects = project.plan(tier="staging", tag="1", rehearsal=False, shards={"game": ONE_CORE}).objects
    assert shortages(objects, {GAME}, Room([node("1")])) == []
    assert "second pod" in shortages(objects, {GAME}, Room([node("1")]), then_again=True)[0]


@pytest.mark.parametrize(("sleep", "fits"), [({}, False), ({"sleep_after": "15m"}, True)], ids=["awake", "asleep"])
def test_doctor_asks_for_no_room_for_the_instances_that_start_asleep(project, monkeypatch, sleep, fits):
    monkeypatch.setattr(doctor, "read_room", lambda *_: Room([node("4")]))
    plan = project.plan(tier="staging", tag="1", rehearsal=False, shards={"game": ONE_CORE | sleep | {"pool_size": 9}})
    findings = " ".join(map(str, doctor.check_room(None, plan)))
    assert ("have room for every pod" in findings) == fits


def test_a_sidecar_counts_beside_every_later_container():
    def asking(cpu, **fields):
        return {"resources": {"requests": {"cpu": cpu}}, **fields}

    spec = {"initContainers": [asking("1", restartPolicy="Always"), asking("4")], "containers": [asking("2")]}
    assert pod_amounts(spec, {})["requests.cpu"] == 5000
