"""The order in which a pool's instances restart."""

import math
from collections.abc import Iterable

from worldstack.k8s.objects.common import SHARD_LABEL, Manifest

_LATER_WAVES = 3


def waves(workloads: Iterable[Manifest]) -> list[list[Manifest]]:
    """One running instance of each shard goes first, with all that is no running shard. Then thirds of each pool."""
    pools: dict[str, list[Manifest]] = {}
    for workload in workloads:
        shard = workload["spec"].get("replicas", 1) and workload["metadata"]["labels"].get(SHARD_LABEL)
        pools.setdefault(shard or f"/{workload['metadata']['name']}", []).append(workload)
    result: list[list[Manifest]] = [[] for _ in range(1 + _LATER_WAVES)]
    for first, *rest in pools.values():
        result[0].append(first)
        for position, workload in enumerate(rest):
            result[1 + position // max(math.ceil(len(rest) / _LATER_WAVES), 2)].append(workload)
    return list(filter(None, result))
