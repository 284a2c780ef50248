"""A real fault shows in `status`, reaches the webhook once, and clears."""

import re

import pytest

from support.faults import keeper_status, with_variables
from support.load import NO_FAULTS, falling_behind, under_load
from support.players import read_frame
from support.servers import webhook
from support.waiting import eventually
from worldstack.k8s.objects.common import secret_manifest
from worldstack.keeper.sidecar.machine.crashes import SICK_SECONDS

WEBHOOK = 'snapshots.checkpoints.webhook = { secret = { name = "pager", key = "url" } }'


@pytest.fixture
def pages(sandbox):
    with webhook(sandbox) as (url, posted):
        yield url, posted


@pytest.fixture
def watched_stack(new_stack, pages):
    """Deploys one whose keeper has measured its pace."""

    def deploy(**config):
        stack = new_stack(tier=WEBHOOK, **config)
        stack.sandbox.cluster.apply(stack.project.plan().objects[0], "worldstack")
        stack.sandbox.cluster.apply(secret_manifest("pager", stack.namespace, {"url": pages[0]}), "a-person")
        stack.apply()
        eventually(lambda: keeper_status(stack)["save_ticks"])
        return stack

    return deploy


def texts(pages):
    return [each["text"] for each in pages[1]]


def world_in_status(stack, status):
    report = stack.report("status", status=status)
    return report["workloads"][0], " ".join(each["what"] for each in report["troubles"])


def crash(stack, player, reason):
    before = keeper_status(stack)["crashes"]
    player.send_once("crash", reason)
    eventually(lambda: keeper_status(stack)["crashes"] > before)


def test_a_crashed_world_is_started_again_in_its_container_and_its_panic_is_shown(watched_stack, pages):
    stack = watched_stack(shards=with_variables(API_TOKEN="open-sesame", STANDIN_FIXED_RATE="25"))
    player = stack.player()
    player.join("ada")
    for name in ("grace", "edsger", "barbara"):
        with player.post("CardinalService/StartEventStream") as stream:  # It keeps the engine from printing a panic.
            read_frame(stream)
            eventually(lambda: keeper_status(stack)["players"] == 1)
            crash(stack, player, f"<!channel> {name} has open-sesame and postgres://app:hunter2@db")
        player.send_once("join", name)
        eventually(lambda name=name: name in player.players())

    assert stack.pods()["game"]["status"]["containerStatuses"][0]["restartCount"] == 0
    eventually(lambda: keeper_status(stack)["tick_rate"])
    shown = stack.worldstack("status", status=1)
    assert re.search(r"game +crashed +\S+ +3 +\d+ +\d+ s ago +[\d.]+ of 20 +\d +\d+ +\d+ s\n", shown), shown
    assert "game has crashed 3 times in 5 minutes" in shown
    assert "barbara has $API_TOKEN and postgres://***@db, at game/main.go:" in shown
    assert "Saves of game: every 25 ticks, or 1.25 s. The game's code sets that" in shown
    (page,) = eventually(lambda: texts(pages))
    assert re.search(r"game crashed \d+ s ago: panic: < !channel> grace has \$API_TOKEN", page)


@pytest.mark.long
def test_a_stalled_world_has_its_commands_held_and_loses_none(watched_stack, pages):
    stack = watched_stack()
    player = stack.player()
    with under_load(player) as outcome:
        player.send_once("stall", "25s")
        eventually(lambda: texts(pages))
        acknowledged = len(outcome.acknowledged)
        world, troubles = world_in_status(stack, status=1)
        assert len(outcome.acknowledged) == acknowledged
    assert (world["state"], world["vitals"]["tick_rate"]) == ("stalled", 0)
    assert "has stalled" in troubles
    assert outcome.faults == NO_FAULTS

    eventually(lambda: len(texts(pages)) > 1)
    sick, well = texts(pages)
    assert "game has stalled" in sick
    assert well.endswith("keeps its tick rate again.")
    assert world_in_status(stack, status=0)[0]["state"] == "ready"


@pytest.mark.long
def test_failing_saves_page_once_and_keep_no_player_waiting(watched_stack, pages, sandbox, game):
    def limit_saves(size):
        sandbox.nats("stream", "edit", f"OBJ_studio_{game}_game_snapshot", f"--max-msg-size={size}", "--force")

    stack = watched_stack()
    with under_load(stack.player()) as outcome:
        limit_saves(16)
        eventually(lambda: texts(pages))
        world, troubles = world_in_status(stack, status=1)
        limit_saves(-1)
        eventually(lambda: len(texts(pages)) > 1)
    assert world["state"] == "not saving"
    assert world["vitals"]["unsaved_seconds"] >= 10
    assert "its engine says that its saves fail" in troubles
    assert outcome.faults == NO_FAULTS
    sick, well = texts(pages)
    assert "game has not saved for" in sick
    assert well.endswith("saves again.")
    assert stack.report("status")["traffic"]["held"] == 0


@pytest.mark.before_release
@pytest.mark.long
def test_a_world_that_falls_behind_pages_once_with_its_rate(watched_stack, pages):
    stack = watched_stack()
    with falling_behind(stack.player()):
        eventually(lambda: texts(pages))
        assert world_in_status(stack, status=1)[0]["state"] in ("slow", "stalled")
    eventually(lambda: len(texts(pages)) > 1)
    _, well = texts(pages)
    assert well.endswith("keeps its tick rate again.")


@pytest.mark.before_release
@pytest.mark.long
def test_the_page_for_a_crash_clears(watched_stack, pages):
    stack = watched_stack()
    crash(stack, stack.player(), "once")
    eventually(lambda: len(texts(pages)) > 1, patience=2 * SICK_SECONDS)
    assert texts(pages)[1].endswith("has stopped crashing.")
    world, troubles = world_in_status(stack, status=1)
    assert world["state"] == "ready"
    assert "Its last crash: panic: once" in troubles


@pytest.mark.before_release
@pytest.mark.long
@pytest.mark.parametrize("variables", [{"STANDIN_TICK": "1s"}, {"STANDIN_TICK_WORK": "60ms"}], ids=["1 Hz", "busy"])
def test_a_healthy_world_pages_no_one_even_while_a_debugger_has_paused_it(watched_stack, pages, variables):
    stack = watched_stack(shards=with_variables(**variables))
    player = stack.player()
    with under_load(player) as outcome:
        first = player.tick()
        eventually(lambda: (player.tick() - first) / keeper_status(stack)["wanted_tick_rate"] > 30)
        assert player.status("DebugService/Pause") == 200
        eventually(lambda: keeper_status(stack)["unsaved_seconds"] > 40)
        player.send_once("join", "while paused")
        assert player.status("DebugService/Resume") == 200
    assert outcome.faults == NO_FAULTS
    assert world_in_status(stack, status=0)[0]["state"] == "ready"
    assert not texts(pages)
