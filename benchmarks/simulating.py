"""The keeper's simulation, at length."""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from simulation.clock import START
from simulation.history import History
from support.sandbox import Sandbox


def simulation(sandbox: Sandbox, folder: Path) -> None:
    count = int(os.environ.get("HISTORIES", 1_000_000))
    first = int(os.environ.get("FIRST_SEED", 0))
    began = time.perf_counter()
    simulated = 0.0
    faults = failures = 0
    with ProcessPoolExecutor() as pool:
        for seconds, suffered, failure in pool.map(_run, range(first, first + count), chunksize=200):
            simulated += seconds
            faults += suffered
            if failure:
                failures += 1
                print(failure, file=sys.stderr)
    work = f"{count:,} histories: {simulated / 86400:,.0f} days, {faults:,} faults, {failures} broken promises"
    print(f"| {work} | {time.perf_counter() - began:,.0f} s | | |", flush=True)
    if failures:
        sys.exit(1)


def _run(seed: int) -> tuple[float, int, str | None]:
    history = History(seed)
    failure = history.run()
    return history.clock.now - START, len(history.promises.faults), failure
