"""The order in which a pool's instances restart."""

import math
from collections.abc import Iterable

from worldstack.k8s.objects.common import SHARD_LABEL, Manifest

_LATER_WAVES = 3


def waves(workloads: Iterable[Manifest]) -> list[list[Manifest]]:
    """The first wave has one running instance of each shard, and all other workloads. Thirds of each pool follow."""
    pools: dict[str, list[Manifest]] = {}
    for workload in workloads:
        pools.setdefault(_pool_of(workload), []).append(workload)
    result: list[list[Manifest]] = [[] for _ in range(1 + _LATER_WAVES)]
    for first, *rest in pools.values():
        result[0].append(first)
        wave_size = max(math.ceil(len(rest) / _LATER_WAVES), 2)
        for position, workload in enumerate(rest):
            result[1 + position // wave_size].append(workload)
    return [wave for wave in result if wave]


def _pool_of(workload: Manifest) -> str:
    """Anything but a running shard instance is a pool of its own."""
    if workload["spec"].get("replicas", 1) and workload["metadata"]["labels"].get(SHARD_LABEL):
        return str(workload["metadata"]["labels"][SHARD_LABEL])
    return f"/{workload['metadata']['name']}"
