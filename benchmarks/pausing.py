"""The pause that players feel, beside that of release 0.2.0."""

import itertools
import os
import statistics
from collections.abc import Callable
from pathlib import Path

from measuring import PLAYERS, print_row

from support import RELEASE_0_2_0
from support.faults import await_rollout, delete_pod
from support.load import Outcome, under_load
from support.releases import as_released, without_later_keys
from support.sandbox import Sandbox
from support.stacks import Game
from support.waiting import eventually

_RUNS = int(os.environ.get("RUNS", "5"))
_SAVE_TICKS = 100


def pauses(sandbox: Sandbox, folder: Path) -> None:
    folder.mkdir()
    released = as_released(sandbox, RELEASE_0_2_0, folder / "release")
    ours = _World(sandbox, folder, "current", {})
    old = _World(sandbox, folder, "released", released)
    _compare("a new image", ours, old, _World.roll_out)
    _compare("a deleted pod", ours, old, _World.delete_pod)
    _compare("a new image, with a world of 50 MB", ours, old, _World.roll_out, _World.grow)
    for world in (ours, old):
        sandbox.clear(world.stack.namespace)


class _World:
    def __init__(self, sandbox: Sandbox, folder: Path, game: str, variables: dict[str, str]) -> None:
        self.stack = Game(sandbox, folder / game, game).new_stack("bench", tier=f"snapshots.rate = {_SAVE_TICKS}")
        without_later_keys(self.stack.project)
        self.stack.env |= variables
        self.stack.up()
        self.player = self.stack.player()
        self._tags = itertools.cycle(["v2", "v1"])

    def roll_out(self, run: int) -> None:
        self.stack.change(tag=next(self._tags))
        self.stack.up()

    def delete_pod(self, run: int) -> None:
        """The runs are spread evenly over the time between two saves."""
        pod = self.stack.pod_uids()["game"]
        first = self.player.tick()
        tick = (first // _SAVE_TICKS + 2) * _SAVE_TICKS + run * _SAVE_TICKS // _RUNS
        eventually(lambda: self.player.tick() >= tick)
        delete_pod(self.stack)
        await_rollout(self.stack, pod)

    def grow(self) -> None:
        self.player.send("build", "50000000")


def _compare(
    name: str,
    ours: _World,
    old: _World,
    event: Callable[[_World, int], None],
    prepare: Callable[[_World], None] = lambda _: None,
) -> None:
    """The two take turns, so that both meet the same machine."""
    outcomes: dict[_World, list[Outcome]] = {ours: [], old: []}
    for world in outcomes:
        prepare(world)
    for run in range(_RUNS):
        for world in outcomes:
            with under_load(world.player, PLAYERS) as outcome:
                event(world, run)
            outcomes[world].append(outcome)
    ratio = _pause(outcomes[ours]) / _pause(outcomes[old])
    print_row(name, _described(outcomes[ours]), _described(outcomes[old]), f"{ratio:.2f}")


def _pause(outcomes: list[Outcome]) -> float:
    return statistics.median(each.longest_pause for each in outcomes)


def _described(outcomes: list[Outcome]) -> str:
    each_pause = " ".join(f"{each.longest_pause:.2f}" for each in outcomes)
    failed = sum(len(each.failed) for each in outcomes)
    lost = sum(each.lost + each.doubled for each in outcomes)
    return f"{_pause(outcomes):.2f} s ({each_pause}), {failed} failed, {lost} lost or doubled"
