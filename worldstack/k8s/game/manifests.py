"""The game's own objects, and nothing around them."""

from collections.abc import Container, Iterable, Iterator, Mapping

from worldstack.errors import refuse
from worldstack.k8s.game.migrations import migration_errors, migration_manifests
from worldstack.k8s.game.routing import (
    SHARD_PORT,
    instance_host,
    instance_url,
    service_address,
    service_url,
    shared_routing,
)
from worldstack.k8s.game.services import holds_data, route_of, service_manifests
from worldstack.k8s.game.shards import shard_manifests
from worldstack.k8s.keeper.cron_jobs import job_manifests
from worldstack.k8s.keeper.gate import GATE_COMPONENT, gate_manifests
from worldstack.k8s.keeper.sidecar import keeper_manifests
from worldstack.k8s.monitoring.manifests import monitoring_manifests
from worldstack.k8s.objects.common import COMPONENT_LABEL, PROJECT_LABEL, Manifest, unshared
from worldstack.k8s.objects.network import network_policies
from worldstack.k8s.objects.workloads import instance_name, instance_settings, service_settings
from worldstack.names import LABEL, MAX_LABEL, dns_label
from worldstack.options.game import ManifestOptions
from worldstack.options.network import Callers
from worldstack.options.routing import ServiceRoute
from worldstack.options.values import check_image
from worldstack.options.workloads import EVERY, ServiceOptions, ShardOptions, WorkloadOptions
from worldstack.validation import choose_from
from worldstack.world import Service, World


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
    objects = [
        *_network_policies(world, options),
        *shared_routing(world, options),
        *keeper_manifests(world, settings, options),
        *job_manifests(world, settings, options),
        *gate_manifests(world, options),
        *monitoring_manifests(world, options),
        *migration_manifests(world, options),
    ]
    for service in world.services:
        objects += service_manifests(world, service, service_settings(service, options), options)
    return [*objects, *shard_manifests(world, settings, options)]


def urls(world: World, options: ManifestOptions) -> dict[str, str]:
    """The base URL of each instance, and of each service that has a route."""
    instances = sized(world, options.shards).instances
    found = {each.id: instance_url(world, each.id, instance_name(world, each.id), options) for each in instances}
    return found | {name: service_url(world, name, route, options) for name, route in _service_routes(world, options)}


def _service_routes(world: World, options: ManifestOptions) -> list[tuple[str, ServiceRoute]]:
    routes = [(each.id, route_of(each, service_settings(each, options))) for each in world.services]
    return [(name, route) for name, route in routes if route and options.routing]


def sized(world: World, shards: Mapping[str, ShardOptions]) -> World:
    """The world with the pool sizes that these options give it."""
    sizes = {
        shard.id: size
        for shard in world.shards
        for key in (EVERY, shard.id)
        if key in shards and (size := shards[key].pool_size)
    }
    return world.with_pool_sizes(sizes)


def unknown_name_errors(world: World, **tables: Mapping[str, object] | list[str]) -> Iterator[str]:
    """A problem for each name in `shards`, `instances`, `services`, `images` or `stopped` that the world lacks."""
    shards, services = [shard.id for shard in world.shards], [service.id for service in world.services]
    instances = [instance.id for instance in world.instances]
    known = {
        "shards": ("shard", shards),
        "instances": ("instance", instances),
        "services": ("service", services),
        "images": ("shard or service", shards + services),
        "stopped": ("instance or service", instances + services),
    }
    for table, names in tables.items():
        noun, choices = known[table]
        for name in names:
            if name not in choices and not (name == EVERY and table in ("shards", "services")):
                yield f"{table}.{name}: world.toml has no such {noun}. {choose_from(name, choices)}"


def option_errors(world: World, options: ManifestOptions) -> list[str]:
    """Why these options cannot run this world, whose pools are already sized."""
    tables = {table: getattr(options, table) for table in ("shards", "instances", "services", "images", "stopped")}
    problems = list(unknown_name_errors(world, **tables))
    if world.needs_database and not options.db_dsn:
        problems.append("db_dsn: is missing, and a service in world.toml sets db or config_db.")
    if world.config_db and not options.config_db_password:
        problems.append(f'config_db_password: is missing, and service "{world.config_db.id}" is the database.')

    settings = instance_settings(world, options)
    places = {
        f"instances.{each.id}" if each.id in options.instances else f"shards.{each.shard.id}": settings[each.id]
        for each in world.instances
    }
    for place, own in places.items():
        problems += (f"{place}.{problem}" for problem in _workload_errors(own, "/tmp"))
    for service in world.services:
        found = _service_errors(service_settings(service, options), service, service.id in options.stopped)
        problems += (f"services.{service.id}.{problem}" for problem in found)
    taken = {path for own in settings.values() for path in own.mounts}  # The keeper has the shard's too.
    problems += (
        f"backups.{fault}" for fault in _mount_errors(options.backups.mounts if options.backups else (), taken)
    )
    for name, helper in (("gate", options.gate), ("backups", options.backups)):
        problems += (f"{name}.resources: {fault}" for fault in (helper.resources.faults() if helper else ()))
    return [
        *problems,
        *_feature_errors(world, options),
        *_host_errors(world, options),
        *migration_errors(world, options),
    ]


def _workload_errors(settings: WorkloadOptions, own_folder: str) -> Iterator[str]:
    try:
        check_image(settings.image or "")
    except ValueError as error:
        yield f"image: {error}" if settings.image else "image: is missing. Give one in `images`."
    yield from (f"resources: {fault}" for fault in settings.resources.faults())
    yield from _mount_errors(settings.mounts, [own_folder])


def _mount_errors(mounts: Iterable[str], taken: Container[str]) -> Iterator[str]:
    for path in mounts:
        if path in taken or path.startswith(("/worldstack/", "/var/run/worldstack/")):
            yield f'mounts: "{path}" already has a volume. Choose another folder.'


def _service_errors(settings: ServiceOptions, service: Service, stopped: bool) -> Iterator[str]:
    yield from _workload_errors(settings, service.volume)
    if holds_data(service) and (settings.replicas > 1 or "replicas" in settings.seed):
        yield "replicas: a service with a volume or a database has one pod. They cannot be raised or seeded."
    if stopped and "replicas" in settings.seed:
        yield "seed: its replicas are left to another writer, so it cannot be stopped here. Stop it there."


def _feature_errors(world: World, options: ManifestOptions) -> Iterator[str]:
    monitoring = options.monitoring
    if (monitoring.pod_monitor or monitoring.scrape_annotations or monitoring.rules) and not options.has_keeper:
        yield "monitoring: the metrics are the keeper's, and there is none. Save the worlds, with the guard on."
    if options.routing and options.routing.cors and not options.has_gate:
        yield "routing.cors: is served by the gate, and there is none. Turn it on, and save the worlds."
    for service in world.services:
        if not (route := route_of(service, service_settings(service, options))):
            continue
        faults = {
            "the tier has no routing.": not options.routing,
            "a database is not served over HTTP.": service.config_db,
            f"needs one of its ports in world.toml, which are {service.ports}.": route.port not in service.served_ports,
        }
        yield from (f"services.{service.id}.route: {fault}" for fault in filter(faults.get, faults))


def _host_errors(world: World, options: ManifestOptions) -> list[str]:
    if not (routing := options.routing):
        return []
    hosts = [instance_host(world, each.id, routing, options.region) for each in world.instances]
    hosts += (service_address(world, name, route, options)[0] for name, route in _service_routes(world, options))
    for host in filter(None, dict.fromkeys(hosts)):
        labels = host.replace("--", "-").split(".")
        if len(host) > 253 or host.replace(".", "").isdigit() or not all(map(_is_host_label, labels)):
            return [f'routing.host: "{host}" is not a DNS name, whose parts have at most {MAX_LABEL} characters each.']
    return []


def _is_host_label(label: str) -> bool:
    return len(label) <= MAX_LABEL and bool(LABEL.fullmatch(label))


def _network_policies(world: World, options: ManifestOptions) -> list[Manifest]:
    if not options.callers:
        return []
    callers = {"shard": options.callers, **({"service": Callers()} if world.services else {})}
    callers |= {GATE_COMPONENT: options.callers} if options.has_gate else {}
    return [
        policy
        for component, allowed in callers.items()
        for policy in network_policies(
            dns_label(f"{world.project}-{component}s"),
            options.namespace,
            {PROJECT_LABEL: world.project, COMPONENT_LABEL: component},
            allowed,
            SHARD_PORT,
        )
    ]
