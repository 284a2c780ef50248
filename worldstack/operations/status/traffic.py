"""What the gate's replicas have counted."""

import re
from collections import Counter
from dataclasses import dataclass

from worldstack.cluster.api import pods
from worldstack.cluster.api.keeper_status import get_in_pod
from worldstack.errors import WorldstackError
from worldstack.k8s.keeper.gate import CONTROL_CONTAINER
from worldstack.keeper.formats.paths import METRICS_PORT
from worldstack.operations.deployed import Deployed

_SAMPLE = re.compile(r'^worldstack_(?P<name>\w+)\S*?(,world="(?P<world>\S+)")?} (?P<value>\d+)', re.MULTILINE)
"""A line of Prometheus's text format."""


@dataclass(frozen=True)
class ShardCommands:
    """Those that other shards have sent to a world that was away."""

    waiting: int
    delivered: int
    dropped: dict[str, int]
    """By instance. It may have run some of them."""


@dataclass(frozen=True)
class Traffic:
    requests: int
    """Counted since each replica started, as is `failed`."""
    failed: int
    held: int
    open_streams: int
    limited: int
    """Refused as too many or too large, since each replica started."""
    blocked: int
    shard_commands: ShardCommands


def traffic_of(game: Deployed, index: pods.PodIndex) -> Traffic | None:
    """Add up the replicas' metrics. Returns None if no replica gives any."""
    if "gate" not in game.helpers:
        return None
    totals = Counter[str]()
    dropped = Counter[str]()
    for pod in filter(pods.is_ready, index.of(game.helpers["gate"])):
        try:
            metrics = get_in_pod(game.cluster, pod, CONTROL_CONTAINER, METRICS_PORT, "/metrics")
        except WorldstackError:
            continue  # The replica has just gone.
        for sample in _SAMPLE.finditer(metrics):
            totals[sample["name"].removeprefix("gate_")] += int(sample["value"])
            if sample["name"] == "shard_commands_dropped_total":
                dropped[sample["world"]] += int(sample["value"])
    if not totals:
        return None
    return Traffic(
        requests=totals["requests_total"],
        failed=totals["failed_requests_total"],
        held=totals["held_requests"],
        open_streams=totals["open_streams"],
        limited=totals["limited_requests_total"],
        blocked=totals["blocked_requests_total"],
        shard_commands=ShardCommands(
            totals["shard_commands_waiting"], totals["shard_commands_delivered_total"], dict(+dropped)
        ),
    )
