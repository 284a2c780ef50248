"""The game's own objects, and nothing around them."""

from collections.abc import Mapping

from worldstack.errors import refuse
from worldstack.k8s.game.migrations import migration_manifests
from worldstack.k8s.game.routing import (
    SHARD_PORT,
    instance_url,
    service_url,
    shared_routing,
)
from worldstack.k8s.game.services import routed_services, service_manifests
from worldstack.k8s.game.shards import shard_manifests
from worldstack.k8s.game.validation import option_errors
from worldstack.k8s.keeper.cron_jobs import job_manifests
from worldstack.k8s.keeper.gate import GATE_COMPONENT, gate_manifests
from worldstack.k8s.keeper.sidecar import keeper_manifests
from worldstack.k8s.monitoring.manifests import monitoring_manifests
from worldstack.k8s.objects.common import COMPONENT_LABEL, PROJECT_LABEL, Manifest, unshared
from worldstack.k8s.objects.network import network_policies
from worldstack.k8s.objects.settings import instance_settings, service_settings
from worldstack.k8s.objects.workloads import instance_name
from worldstack.k8s.rehearsal.manifests import rehearsal_manifests
from worldstack.k8s.rehearsal.releases import rehearsed_releases
from worldstack.names import dns_label
from worldstack.options.game import ManifestOptions
from worldstack.options.network import Callers
from worldstack.options.workloads import EVERY, ShardOptions
from worldstack.world import World


def manifests(world: World, options: ManifestOptions) -> list[Manifest]:
    """The objects that run `world`. The result depends on the two arguments alone.

    Raises WorldstackError, with every reason, if the options do not fit the world.
    """
    world = sized(world, options.shards)
    refuse("options", option_errors(world, options))
    return unshared(game_manifests(world, options))


def game_manifests(world: World, options: ManifestOptions) -> list[Manifest]:
    """For a world whose pools are sized, and options that have no errors."""
    settings = instance_settings(world, options)
    rehearsed = rehearsed_releases(world, settings, options)
    objects = [
        *_network_policies(world, options),
        *shared_routing(world, options),
        *keeper_manifests(world, settings, options),
        *job_manifests(world, settings, options),
        *gate_manifests(world, settings, options),
        *monitoring_manifests(world, options),
        *rehearsal_manifests(world, rehearsed, options),
        *migration_manifests(world, options),
    ]
    for service in world.services:
        objects += service_manifests(world, service, service_settings(service, options), options)
    releases = {instance: release.name for release in rehearsed for instance in release.instances}
    return [*objects, *shard_manifests(world, settings, options, releases)]


def urls(world: World, options: ManifestOptions) -> dict[str, str]:
    """The base URL of each instance, and of each service that has a route."""
    found = {}
    for instance in sized(world, options.shards).instances:
        found[instance.id] = instance_url(world, instance.id, instance_name(world, instance.id), options)
    for name, route in routed_services(world, options):
        found[name] = service_url(world, name, route, options)
    return found


def sized(world: World, shards: Mapping[str, ShardOptions]) -> World:
    """The world with the pool sizes that these options give it."""
    sizes = {}
    for shard in world.shards:
        for settings in (shards.get(EVERY), shards.get(shard.id)):
            if settings and settings.pool_size:
                sizes[shard.id] = settings.pool_size
    return world.with_pool_sizes(sizes)


def _network_policies(world: World, options: ManifestOptions) -> list[Manifest]:
    if not options.callers:
        return []
    callers_by_component = {"shard": options.callers}
    if world.services:
        callers_by_component["service"] = Callers()
    if options.has_gate:
        callers_by_component[GATE_COMPONENT] = options.callers
    policies = []
    for component, callers in callers_by_component.items():
        name = dns_label(f"{world.project}-{component}s")
        selector = {PROJECT_LABEL: world.project, COMPONENT_LABEL: component}
        policies += network_policies(name, options.namespace, selector, callers, SHARD_PORT)
    return policies
