"""What the gate's replicas have counted."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from worldstack.cluster.api import pods
from worldstack.cluster.api.execute import execute
from worldstack.errors import WorldstackError
from worldstack.k8s.keeper.gate import CONTROL_CONTAINER
from worldstack.keeper.formats.paths import METRICS_PORT, SCRATCH
from worldstack.operations.deployed import Deployed


@dataclass(frozen=True)
class Traffic:
    requests: int
    """Since each replica started, as is `failed`."""
    failed: int
    held: int
    open_streams: int


def traffic_of(game: Deployed, index: pods.PodIndex) -> Traffic | None:
    counts, command = Counter[str](), ["wget", "-Y", "off", "-qO-", f"http://127.0.0.1:{METRICS_PORT}/metrics"]
    for pod in filter(pods.is_ready, index.of(game.helpers["gate"]) if "gate" in game.helpers else []):
        with suppress(WorldstackError):  # It has just gone.
            text = execute(game.cluster, pod, command, folder=SCRATCH, container=CONTROL_CONTAINER)
            counts.update(
                {name: int(value) for name, value in re.findall(r"(?m)^worldstack_gate_(\w+)\S* (\d+)", text)}
            )
    names = ("requests_total", "failed_requests_total", "held_requests", "open_streams")
    return Traffic(*(counts[name] for name in names)) if counts else None
