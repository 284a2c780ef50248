"""How long players get no answer during an image rollout, against the official chart's set-up."""

import itertools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from measuring import Cost, compare

from support.platform import one_shard_project
from support.players import Player
from support.projects import ScratchProject
from support.sandbox import Sandbox, Stack

_PROBE = {"tcpSocket": {"port": 8080}, "periodSeconds": 5}
_SHARD = {"name": "shard", "startupProbe": _PROBE | {"failureThreshold": 60}, "readinessProbe": _PROBE}
_LIKE_THE_CHART = [
    {"target": "Deployment/*-shard", "merge": {"spec": {"template": {"spec": {"containers": [_SHARD]}}}}},
]


def downtime(sandbox: Sandbox, folder: Path) -> None:
    ours, chart = _rollouts(sandbox, folder, "guarded", True), _rollouts(sandbox, folder, "chart", False)
    for name, streaming in (("idle", False), ("with a stream open", True)):
        compare(f"downtime in a rollout, {name}", partial(ours, streaming), partial(chart, streaming), runs=5)
    sandbox.kubectl("delete", "namespace", "guarded-bench", "chart-bench")


def _rollouts(sandbox: Sandbox, folder: Path, game: str, is_ours: bool) -> Callable[[bool], Cost]:
    one_shard_project(sandbox, project := ScratchProject(folder / game), game)
    # So rare that only a final save carries a player over.
    project.add_tiers(f'[bench]\nextends = "base"\nsnapshots = {{ rate = 1000000, guard = {str(is_ours).lower()} }}')
    patches = [] if is_ours else _LIKE_THE_CHART
    stack = Stack(sandbox, project, "bench", f"{game}-bench", tier="bench", tag="v1", patches=patches)
    stack.up()
    player = Player(f"http://{game}.bench.test:{sandbox.web_port}/{game}/game", game, "game")
    tags, names = itertools.cycle(["v2", "v1"]), []

    def roll_out(streaming: bool) -> Cost:
        names.append(f"player{len(names)}")
        player.join(names[-1])
        stack.configure(tag=next(tags))
        answered = [time.perf_counter()]
        with (
            player.post("CardinalService/StartEventStream") if streaming else nullcontext(),
            ThreadPoolExecutor() as pool,
        ):
            run = pool.submit(stack.up)
            while not run.done():
                with suppress(AssertionError, OSError):
                    assert player.players() == names
                    answered.append(time.perf_counter())
                time.sleep(0.05)
            run.result()
        player.expect(*names)
        gaps = [later - earlier for earlier, later in itertools.pairwise([*answered, time.perf_counter()])]
        return Cost(max(gaps))

    return roll_out
