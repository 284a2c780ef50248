"""Which instances may sleep."""

from collections.abc import Iterator, Mapping

from worldstack.k8s.objects.common import SEEDS_ANNOTATION, SLEEP_LABEL, STARTS_ASLEEP, Manifest
from worldstack.k8s.objects.workloads import instance_name
from worldstack.keeper.formats.gate import Pool
from worldstack.merging import merge
from worldstack.options.game import ManifestOptions
from worldstack.options.workloads import ShardOptions
from worldstack.world import World


def pools(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> list[Pool]:
    """`settings` are each instance's."""
    stopped = set(options.stopped)
    found = []
    for shard in world.shards:
        shared = settings[shard.id]
        running = [name for name in shard.instance_ids if name not in stopped]
        sleepers = running if shared.sleep_after else []
        if shared.soak:  # The first instance soaks each release for the others.
            sleepers = sleepers[1:]
        deployments = {name: instance_name(world, name) for name in sleepers}
        found.append(Pool(running, deployments, shared.sleep_seconds, shared.keep_awake, shared.sleep_through))
    return found


def sleepers(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> dict[str, bool]:
    """For each instance that may sleep, whether it starts asleep. The first of a pool shows that the game boots."""
    found: dict[str, bool] = {}
    for pool in pools(world, settings, options):
        awake = pool.instances[: max(1, pool.keep_awake)]
        found |= {name: name not in awake for name in pool.sleepers}
    return found


def as_sleeper(workload: Manifest, starts_asleep: bool) -> Manifest:
    """It declares no replicas, so a sleep is no drift to whatever applies it."""
    seeds = workload["metadata"]["annotations"].get(SEEDS_ANNOTATION)
    marks = {
        "labels": {SLEEP_LABEL: STARTS_ASLEEP if starts_asleep else "when-idle"},
        "annotations": {SEEDS_ANNOTATION: f"{seeds},spec.replicas" if seeds else "spec.replicas"},
    }
    spec = {name: value for name, value in workload["spec"].items() if name != "replicas"}
    return merge(workload, {"metadata": marks}) | {"spec": spec}


def sleep_errors(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> Iterator[str]:
    for shard in world.shards:
        place = f"shards.{shard.id}.sleep_after"
        way_out = "Set sleep_after = false"
        if not settings[shard.id].sleep_after:
            continue
        if not options.has_gate:
            yield f"{place}: only the gate can wake a world, and there is none. {way_out}, or turn the gate on."
        elif not options.gate.kept_commands:
            yield f"{place}: a sleeper would miss other shards' commands. {way_out}, or raise gate.kept_commands."
