"""Timing commands, and printing rows."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from support.sandbox import Sandbox

SIZES = (10, 100, 1000)
PLAYERS = 8

# A process of its own, since a child's peak memory starts from its parent's.
_METER = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print("", time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
sys.exit(status)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float = 0
    """The peak of the largest process."""

    def __str__(self) -> str:
        if self.megabytes:
            return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"
        return f"{self.seconds:.2f} s"


def cost(sandbox: Sandbox, folder: Path, *command: object, **env: str) -> Cost:
    printed = sandbox.run(sys.executable, "-c", _METER, *command, cwd=folder, env=env)
    return Cost(*map(float, printed.split()[-2:]))


def timed(work: Callable[[], object]) -> Cost:
    began = time.perf_counter()
    work()
    return Cost(time.perf_counter() - began)


def compare(name: str, ours: Callable[[], Cost], baseline: Callable[[], Cost] | None = None, runs: int = 3) -> None:
    """Medians. The two take turns, so that both meet the same machine."""
    our_costs, baseline_costs = [], []
    for _ in range(runs):
        our_costs.append(ours())
        if baseline:
            baseline_costs.append(baseline())
    row(name, _median(our_costs), _median(baseline_costs) if baseline else None)


def row(name: str, ours: Cost, baseline: Cost | None = None) -> None:
    if baseline:
        print_row(name, ours, baseline, f"{ours.seconds / baseline.seconds:.2f}")
    else:
        print_row(name, ours)


def print_row(name: str, ours: object, baseline: object = "", ratio: str = "") -> None:
    print(f"| {name} | {ours} | {baseline} | {ratio} |", flush=True)


def pools(instances: int) -> str:
    """The shards of a world.toml, in pools of at most 100."""
    count = max(1, instances // 100)
    size = min(instances, 100)
    return "".join(f'[[shards]]\nid = "zone{number}"\npool_size = {size}\n' for number in range(count))


def with_helm(sandbox: Sandbox, instances: int, *words: str) -> Cost:
    """Runs Helm on the plain chart once for each of those pools, since a release of the official chart is one shard."""
    chart = Path(__file__).with_name("chart")
    size = min(instances, 100)
    costs = [
        cost(sandbox, chart, "helm", *words, f"zone{number}", ".", f"--set=shard=zone{number},pool={size}")
        for number in range(max(1, instances // 100))
    ]
    return Cost(sum(each.seconds for each in costs), max(each.megabytes for each in costs))


def _median(costs: list[Cost]) -> Cost:
    return Cost(statistics.median(each.seconds for each in costs), max(each.megabytes for each in costs))
