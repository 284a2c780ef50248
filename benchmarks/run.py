"""Measures each row beside its baseline, on a sandbox of its own. Run it with `./dev bench [NAME...]`."""

import sys
import tempfile
from pathlib import Path

from delivering import deliver, scale
from downtime import downtime, picture, races, relay
from gating import gate
from keeping import keeper
from pausing import pauses
from recovering import backups, disasters
from rehearsing import inspection, rehearsal
from rendering import render, startup
from simulating import simulation
from sleeping import sleep
from starting import environments, laptop, watch

from support.platform import prepare
from support.sandbox import Sandbox, free_ports

WITHOUT_A_CLUSTER = (render, startup, laptop, backups, simulation)
ON_A_CLUSTER = (
    pauses,
    downtime,
    picture,
    races,
    relay,
    sleep,
    gate,
    keeper,
    rehearsal,
    inspection,
    disasters,
    environments,
    watch,
    deliver,
    scale,
)
BENCHMARKS = {each.__name__: each for each in (*WITHOUT_A_CLUSTER, *ON_A_CLUSTER)}


def main(names: list[str]) -> None:
    if not set(names) <= BENCHMARKS.keys():
        sys.exit(f"Choose from: {', '.join(BENCHMARKS)}.")
    print("| Work | worldstack | Baseline | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="worldstack-") as scratch:
        sandbox = Sandbox(Path(scratch, "sandbox"), free_ports(3), with_crds=False, timeout=None)
        sandbox.env["ROUTER_THROTTLE"] = "2s"  # Traefik's default.
        try:
            for name, benchmark in BENCHMARKS.items():
                if names and name not in names:
                    continue
                if benchmark in ON_A_CLUSTER and not sandbox.folder.exists():
                    sandbox.control("up")
                    prepare(sandbox, Path(scratch, "images"))
                benchmark(sandbox, Path(scratch, name))
        finally:
            sandbox.control("down")


if __name__ == "__main__":
    main(sys.argv[1:])
