"""Waking a world, against a deleted pod's pause. And what a pool that sleeps asks for, against one that is awake."""

import os
from contextlib import ExitStack
from pathlib import Path

from measuring import PLAYERS, Cost, compare, print_row, timed

from support.faults import delete_pod
from support.load import under_load
from support.players import read_frame
from support.sandbox import Sandbox
from support.shards import await_awake
from support.stacks import Game
from support.waiting import eventually
from worldstack.k8s.objects.amounts import Amounts, pod_amounts, shown_amount

_RUNS = int(os.environ.get("RUNS", "5"))
_POOL = 100
_AWAKE = 5


def sleep(sandbox: Sandbox, folder: Path) -> None:
    _wake(sandbox, folder)
    _pool(sandbox, folder)


def _wake(sandbox: Sandbox, folder: Path) -> None:
    def wake() -> Cost:
        await_awake(stack)
        return timed(lambda: player.send_once("join", "ada"))

    def delete() -> Cost:
        """Just before a save. Earlier, it would serve until that save, and so hide its successor's start."""
        with under_load(player, PLAYERS) as outcome:
            stack.apply()
            first = player.tick()
            eventually(lambda: player.tick() > first + 200 and 88 <= player.tick() % 100 < 93, interval=0.02)
            delete_pod(stack)
        return Cost(outcome.longest_pause)

    game = Game(sandbox, folder / "waking", "waking")
    stack = game.new_stack("bench", tier="snapshots.rate = 100", shards={"game": {"sleep_after": "5s"}})
    stack.apply()
    player = stack.player()
    compare("from asleep to the first answer, beside a deleted pod's pause", wake, delete, _RUNS)
    sandbox.clear(stack.namespace)


def _pool(sandbox: Sandbox, folder: Path) -> None:
    """The sandbox has no room for the whole pool, so the baseline has copies of an awake pod in the sleepers' place."""
    pool = {"pool_size": _POOL, "sleep_after": "15s"}
    stack = Game(sandbox, folder / "pool", "pool").new_stack("bench", shards={"game": pool})
    stack.up()
    awake = [f"game-{10 * number}" for number in range(1, _AWAKE + 1)]
    with ExitStack() as streams:
        for name in awake:
            read_frame(streams.enter_context(stack.player(name).post("CardinalService/StartEventStream")))
        await_awake(stack, *awake)
        pods = stack.pods()
    total = sum((pod_amounts(pod["spec"], {}) for pod in pods.values()), Amounts())
    shard = pod_amounts(pods[awake[0]]["spec"], {})
    for name in ("requests.cpu", "requests.memory"):
        all_awake = total[name] + (_POOL - _AWAKE) * shard[name]
        ratio = f"{total[name] / all_awake:.3f}"
        work = f"{name} of a pool of {_POOL} with {_AWAKE} awake, and its gate"
        print_row(work, shown_amount(name, total[name]), shown_amount(name, all_awake), ratio)
    sandbox.clear(stack.namespace)
