"""What players notice of a restart, against the official chart's set-up."""

import itertools
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from measuring import PLAYERS, print_row
from picture import as_svg

from support import RELEASE_0_2_0, ROOT
from support.load import under_load
from support.races import FAULTS, STEPS, disturb, racing
from support.releases import as_released, without_later_keys
from support.sandbox import Sandbox
from support.stacks import Game
from support.waiting import eventually
from worldstack import WorldstackError

_RUNS = int(os.environ.get("RUNS", "5"))
_PROBE = {"tcpSocket": {"port": 8080}, "periodSeconds": 5}
_SHARD = {"name": "shard", "startupProbe": _PROBE | {"failureThreshold": 60}, "readinessProbe": _PROBE}
_LIKE_THE_CHART = [
    {"target": "Deployment/*-shard", "merge": {"spec": {"template": {"spec": {"containers": [_SHARD]}}}}},
]


def downtime(sandbox: Sandbox, folder: Path) -> None:
    chart = _Game(sandbox, folder, "chart", is_ours=False)
    ours = _Game(sandbox, folder, "guarded", is_ours=True)
    gap = chart.measure("the chart: a new image", chart.roll_out)
    ours.measure("a new image", ours.roll_out, gap)
    ours.measure("a new image, with a stream open", ours.roll_out, gap, ours.streaming)
    ours.measure("a release that cannot restore", ours.roll_out_a_bad_release, gap)
    ours.measure("the engine is killed", ours.kill_engine, gap)
    ours.measure("the gate is rolled", ours.roll_gate, gap)
    sandbox.kubectl("delete", "namespace", "guarded-bench", "chart-bench")


def relay(sandbox: Sandbox, folder: Path) -> None:
    old = _commands_between_shards(sandbox, folder, "released")
    new = _commands_between_shards(sandbox, folder, "current")
    print_row("commands to a restarting shard", f"{new} lost", f"{old} lost", f"{new / old:.2f}")


def picture(sandbox: Sandbox, folder: Path) -> None:
    """Writes docs/release.svg."""
    outcomes = {}
    for name, is_ours in (("The official chart's set-up", False), ("worldstack", True)):
        game = _Game(sandbox, folder, f"picture-{len(outcomes)}", is_ours)
        with under_load(game.player, PLAYERS) as outcomes[name]:
            game.await_ticks(120)
            game.roll_out()
            game.await_ticks(200)
        sandbox.clear(game.stack.namespace)
    (ROOT / "docs/release.svg").write_text(as_svg(outcomes))


def races(sandbox: Sandbox, folder: Path) -> None:
    """Every fault in every step of a handover."""

    def run(step: str) -> None:
        game = _Game(sandbox, folder, step.replace(" ", "-"), is_ours=True)
        for fault in FAULTS:
            with racing(game.stack, game.player, players=2) as (outcome, ticks):
                disturb(game.stack, step, fault)
            counts = f"{len(outcome.failed)} failed, {outcome.lost + outcome.doubled} lost or doubled"
            writers = "one writer" if ticks == sorted(ticks) else "two writers"
            print_row(f"{step}: {fault}", f"{outcome.longest_pause:.1f} s, {counts}, {writers}")
        sandbox.clear(game.stack.namespace)

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, STEPS))


def _commands_between_shards(sandbox: Sandbox, folder: Path, game: str) -> int:
    """Each player who joins is announced to the lobby, which restarts."""
    stack = Game(sandbox, folder / game, game).new_stack("bench", tier="snapshots.rate = 100")
    stack.project.append("world.toml", '[[shards]]\nid = "lobby"')
    without_later_keys(stack.project)
    if game == "released":
        stack.env |= as_released(sandbox, RELEASE_0_2_0, folder / "release")
    stack.up()
    player = stack.player("game")
    lobby = stack.player("lobby")
    eventually(lambda: lobby.tick() > 100)
    with under_load(player, PLAYERS):
        for _ in range(_RUNS):
            stack.worldstack("restart", "lobby", "--yes")
    eventually(lambda: b"last" in lobby.values("message")[-1])
    heard = lobby.values("message")
    assert len(heard) == len(set(heard))
    lost = len(player.players()) - len(heard)
    sandbox.clear(stack.namespace)
    return lost


class _Game:
    def __init__(self, sandbox: Sandbox, folder: Path, game: str, is_ours: bool) -> None:
        tier = f"snapshots = {{ rate = 100, guard = {str(is_ours).lower()} }}"
        patches = [] if is_ours else _LIKE_THE_CHART
        self.stack = Game(sandbox, folder / game, game).new_stack("bench", tier=tier, patches=patches)
        self.player = self.stack.player()
        self._tags = itertools.cycle(["v2", "v1"])
        self.stack.apply()

    def measure(
        self,
        name: str,
        event: Callable[[], object],
        gap: float = 0,
        around: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> float:
        outcomes = []
        for _ in range(_RUNS):
            with under_load(self.player, PLAYERS) as outcome, around():
                event()
            outcomes.append(outcome)
        pause = statistics.median(each.longest_pause for each in outcomes)
        failed = sum(len(each.failed) for each in outcomes)
        lost = sum(each.lost + each.doubled for each in outcomes)
        ours = f"{pause:.2f} s, {failed} failed, {lost} lost or doubled"
        if gap:
            print_row(name, ours, f"{gap:.2f} s", f"{pause / gap:.2f}")
        else:
            print_row(name, ours)
        return pause

    def await_ticks(self, count: int) -> None:
        first = eventually(self.player.tick)
        eventually(lambda: self.player.tick() > first + count)

    def streaming(self) -> AbstractContextManager[object]:
        return self.player.post("CardinalService/StartEventStream")

    def roll_out(self) -> None:
        self.stack.change(tag=next(self._tags))
        self.stack.apply()

    def roll_gate(self) -> None:
        gate = self.stack.shard.replace("game-shard", "gate")
        self.stack.kubectl("rollout", "restart", gate)
        self.stack.kubectl("rollout", "status", gate)
        eventually(lambda: len(self.stack.get("pods", "--selector=app.kubernetes.io/component=gate")) == 1)

    def roll_out_a_bad_release(self) -> None:
        self.stack.configure(shards={"game": {"env": {"STANDIN_UNKNOWN_COMPONENT": "player"}}})
        with suppress(WorldstackError):
            self.stack.apply()
            raise AssertionError("a release that cannot restore was rolled out")
        self.stack.configure()
        self.stack.apply()

    def kill_engine(self) -> None:
        """In a new pod each time, since the kubelet waits longer after each crash."""
        self.roll_out()
        self.stack.sandbox.kill(self.stack.pods()["game"])
        eventually(lambda: self.stack.pods()["game"]["status"]["containerStatuses"][0]["restartCount"])
