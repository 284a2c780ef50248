"""Timing commands, and printing rows."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from support.sandbox import Sandbox

SIZES = (10, 100, 1000)


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float = 0
    """The peak of the largest process."""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s" + (f", {self.megabytes:.0f} MB" if self.megabytes else "")


def cost(sandbox: Sandbox, folder: Path, *command: object, **env: str) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=sandbox.env | env, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        spent = Cost(time.perf_counter() - began, usage.ru_maxrss / 1000)
        log.seek(0)
        assert status == 0, log.read()[-4000:]
    return spent


def timed(work: Callable[[], object]) -> Cost:
    began = time.perf_counter()
    work()
    return Cost(time.perf_counter() - began)


def compare(name: str, ours: Callable[[], Cost], baseline: Callable[[], Cost] | None = None, runs: int = 3) -> None:
    """Medians. The two take turns, so that both meet the same machine."""
    rounds = [[work() for work in (ours, baseline) if work] for _ in range(runs)]
    row(name, *map(_median, zip(*rounds, strict=True)))


def row(name: str, ours: Cost, baseline: Cost | None = None) -> None:
    ratio = f"{ours.seconds / baseline.seconds:.2f}" if baseline else ""
    print(f"| {name} | {ours} | {baseline or ''} | {ratio} |", flush=True)


def pools(instances: int) -> str:
    """The shards of a world.toml, in pools of at most 100."""
    count, size = max(1, instances // 100), min(instances, 100)
    return "".join(f'[[shards]]\nid = "zone{number}"\npool_size = {size}\n' for number in range(count))


def _median(costs: tuple[Cost, ...]) -> Cost:
    return Cost(statistics.median(each.seconds for each in costs), max(each.megabytes for each in costs))
