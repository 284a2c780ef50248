"""A release that passes its rehearsal, and is bad all the same, gets no further than each pool's first instance."""

import re

import pytest

from support.faults import keeper_status, loss_marks
from support.load import NO_FAULTS, under_load
from support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.long

SLOW = {"STANDIN_TICK_WORK": "300ms"}


def pool(soak=None, **variables):
    return {"game": {"pool_size": 2, "env": variables} | ({"soak": soak} if soak else {})}


def deploying(stack):
    return stack.in_background("pulumi", "up", "--yes", "--skip-preview", "--stack", stack.name)


def await_failure(deploy):
    """Returns what it printed, on one line."""
    assert deploy.wait(2 * PATIENCE) != 0
    return " ".join(deploy.output().split())


def await_soak(stack):
    """Returns the new pod."""

    def soaking():
        pods = stack.living_pods("worldstack.dev/instance=game")
        return [pod for pod in pods if keeper_status(stack, pod).get("is_soaking")]

    return eventually(soaking)[0]


def test_a_release_that_cannot_keep_its_rate_goes_back_with_all_play_and_one_that_lowers_it_does_not(new_stack):
    stack = new_stack(tier="debug = false", rehearsal=True, shards=pool())
    stack.up()
    before = stack.uids_of("game-2")
    (old_pod,) = stack.uids_of("game")
    player = stack.player()
    player.send("join", "ada")

    stack.configure(shards=pool(**SLOW))
    with deploying(stack) as deploy:
        await_soak(stack)
        player.send_once("join", "grace")
        printed = await_failure(deploy)
    assert "went back to its old pod, which plays on" in printed
    assert re.search(r"ticked 3\.\d+ times a second, where it should tick 20\.", printed), printed
    assert stack.uids_of("game-2") == before
    assert old_pod in stack.uids_of("game")
    assert not loss_marks(stack)
    for name in ("ada", "grace"):
        assert name in stack.worldstack("snapshot show", "game", "--find", name)

    stack.configure(shards=pool(STANDIN_TICK="300ms"))
    stack.up()
    assert stack.uids_of("game-2") != before
    assert stack.report("status")["workloads"][0]["vitals"]["wanted_tick_rate"] == 3.33


def test_a_crash_in_the_soak_sends_the_instance_back_with_what_was_saved_since(new_stack):
    stack = new_stack(shards=pool())
    stack.up()
    before = stack.uids_of("game-2")
    player = stack.player()
    player.join("ada")

    stack.configure(shards=pool(soak="10m"), tag="v2")
    with deploying(stack) as deploy:
        await_soak(stack)
        assert stack.report("status")["workloads"][0]["state"] == "soaking"
        player.join("grace")
        player.send_once("crash", "index out of range")
        printed = await_failure(deploy)
    assert "went back to its old pod, which plays on" in printed
    assert re.search(r"crashed after \d+ s of its soak: panic: index out of range", printed), printed
    assert stack.uids_of("game-2") == before
    player.expect("ada", "grace")
    assert stack.report("status", status=1)["workloads"][0]["image"].endswith(":v1")


@pytest.mark.before_release
def test_a_soak_holds_the_waves_back_once_for_each_build_and_changing_it_restarts_nothing(new_stack):
    stack = new_stack(shards=pool())
    stack.up()
    before = stack.pod_uids()
    stack.change(shards=pool(soak="40s"))
    stack.up()
    assert stack.pod_uids() == before

    stack.change(tag="v2")
    with (
        under_load(stack.player()) as outcome,
        deploying(stack) as deploy,
    ):
        new_pod = await_soak(stack)
        eventually(lambda: keeper_status(stack, new_pod)["soak_seconds_left"] < 15)
        assert stack.uids_of("game-2") == {before["game-2"]}
        assert deploy.wait(2 * PATIENCE) == 0
    assert outcome.faults == NO_FAULTS

    stack.change(shards=pool(soak="1h"), tag="v1")
    stack.up()
    stack.worldstack("restart", "--yes")


@pytest.mark.before_release
@pytest.mark.parametrize(
    ("change", "command"),
    [
        ({"STANDIN_REGISTER_LAST": "pet"}, ("create", "pet")),
        ({"STANDIN_FIELDS": "character:Name string, Class string, Level int64, Pet string"}, ("spawn", "ada")),
    ],
    ids=["a new component", "a new field"],
)
def test_a_world_that_the_old_release_cannot_read_stays_as_it_is(new_stack, change, command):
    stack = new_stack(rehearsal=True, shards=pool())
    stack.up()
    before = stack.uids_of("game-2")
    player = stack.player()

    stack.configure(shards=pool(soak="10m", **change))
    with deploying(stack) as deploy:
        new_pod = await_soak(stack)
        player.send_once(*command)
        player.join("grace")
        player.send_once("crash", "index out of range")
        printed = await_failure(deploy)
    assert "It stays on that release, with its world as it is" in printed, printed
    assert stack.uids_of("game-2") == before
    eventually(lambda: stack.uids_of("game") == {new_pod["metadata"]["uid"]})
    player.expect("grace")
    assert player.values("pet" if "pet" in command else "character")
    assert "runs a release that has failed" in stack.up(status=None)

    stack.configure(shards=pool(**change), tag="v2")
    stack.up()
    player.expect("grace")
