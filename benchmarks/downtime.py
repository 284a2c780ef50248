"""What players notice of a restart, against the official chart's set-up."""

import itertools
import os
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from support.faults import delete_pod
from support.load import under_load
from support.platform import one_shard_project
from support.players import Player
from support.projects import ScratchProject
from support.sandbox import Sandbox, Stack, eventually
from worldstack import WorldstackError

_RUNS = int(os.environ.get("RUNS", "5"))
_PROBE = {"tcpSocket": {"port": 8080}, "periodSeconds": 5}
_SHARD = {"name": "shard", "startupProbe": _PROBE | {"failureThreshold": 60}, "readinessProbe": _PROBE}
_LIKE_THE_CHART = [
    {"target": "Deployment/*-shard", "merge": {"spec": {"template": {"spec": {"containers": [_SHARD]}}}}},
]


def downtime(sandbox: Sandbox, folder: Path) -> None:
    chart, ours = _Game(sandbox, folder, "chart", is_ours=False), _Game(sandbox, folder, "guarded", is_ours=True)
    gap = chart.measure("the chart: a new image", chart.roll_out)
    ours.measure("a new image", ours.roll_out, gap)
    ours.measure("a new image, with a stream open", ours.roll_out, gap, ours.streaming)
    ours.measure("the pod is deleted", lambda: delete_pod(ours.stack), gap)
    ours.measure("a release that cannot restore", ours.roll_out_a_bad_release, gap)
    ours.measure("the engine is killed", ours.kill_engine, gap)
    sandbox.kubectl("delete", "namespace", "guarded-bench", "chart-bench")


class _Game:
    def __init__(self, sandbox: Sandbox, folder: Path, game: str, is_ours: bool) -> None:
        one_shard_project(sandbox, project := ScratchProject(folder / game), game)
        project.add_tiers(
            f'[bench]\nextends = "base"\ngate = true\nsnapshots = {{ rate = 100, guard = {str(is_ours).lower()} }}'
        )
        patches = [] if is_ours else _LIKE_THE_CHART
        self.stack = Stack(sandbox, project, "bench", f"{game}-bench", tier="bench", tag="v1", patches=patches)
        self.player = Player(f"http://{game}.bench.test:{sandbox.web_port}/{game}/game", game, "game")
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
            with under_load(self.player) as outcome, around():
                event()
            outcomes.append(outcome)
        pause = statistics.median(each.longest_pause for each in outcomes)
        failed, lost = sum(len(each.failed) for each in outcomes), sum(each.lost + each.doubled for each in outcomes)
        baseline = f"{gap:.2f} s | {pause / gap:.2f}" if gap else " | "
        print(f"| {name} | {pause:.2f} s, {failed} failed, {lost} lost or doubled | {baseline} |", flush=True)
        return pause

    def streaming(self) -> AbstractContextManager[object]:
        return self.player.post("CardinalService/StartEventStream")

    def roll_out(self) -> None:
        self.stack.base["tag"] = next(self._tags)
        self.stack.configure()
        self.stack.apply()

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
