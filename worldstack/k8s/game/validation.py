"""Why a game's options cannot run its world."""

from collections.abc import Container, Iterable, Iterator, Mapping

from worldstack.k8s.game.routing import instance_host, service_address
from worldstack.k8s.game.services import holds_data, route_of, routed_services
from worldstack.k8s.game.sleep import sleep_errors
from worldstack.k8s.objects.expansion import circular_variables
from worldstack.k8s.objects.settings import instance_settings, service_settings
from worldstack.k8s.rehearsal.validation import rehearsal_errors
from worldstack.names import LABEL, MAX_LABEL
from worldstack.options.game import ManifestOptions
from worldstack.options.migrations import Migrations
from worldstack.options.pods import Resources
from worldstack.options.values import check_image
from worldstack.options.workloads import EVERY, ServiceOptions, ShardOptions, WorkloadOptions
from worldstack.validation import choose_from
from worldstack.world import Service, World

_MAX_HOST = 253


def option_errors(world: World, options: ManifestOptions) -> list[str]:
    """For a world whose pools are already sized."""
    settings = instance_settings(world, options)
    problems = list(
        unknown_name_errors(
            world,
            shards=options.shards,
            instances=options.instances,
            services=options.services,
            images=options.images,
            stopped=options.stopped,
        )
    )
    problems += _database_errors(world, options)
    problems += _shard_errors(world, settings, options)
    for service in world.services:
        errors = _service_errors(service, service_settings(service, options), options)
        problems += _under(f"services.{service.id}", errors)
    problems += _keeper_errors(settings, options)
    problems += sleep_errors(world, settings, options)
    for service in world.services:
        problems += _under(f"services.{service.id}", _route_errors(service, options))
    problems += _host_errors(world, options)
    if options.migrations:
        problems += _migration_errors(world, options.migrations, options)
    if options.has_rehearsal:
        problems += _under("rehearsal", rehearsal_errors(world, options))
    return problems


def unknown_name_errors(world: World, **tables: Mapping[str, object] | list[str]) -> Iterator[str]:
    """A problem for each name in `shards`, `instances`, `services`, `images` or `stopped` that the world lacks."""
    shards = [shard.id for shard in world.shards]
    services = [service.id for service in world.services]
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
            is_wildcard = name == EVERY and table in ("shards", "services")
            if name not in choices and not is_wildcard:
                yield f"{table}.{name}: world.toml has no such {noun}. {choose_from(name, choices)}"


def _under(place: str, problems: Iterable[str]) -> list[str]:
    return [f"{place}.{problem}" for problem in problems]


def _database_errors(world: World, options: ManifestOptions) -> Iterator[str]:
    if world.needs_database and not options.db_dsn:
        yield "db_dsn: is missing, and a service in world.toml sets db or config_db."
    if world.config_db and not options.config_db_password:
        yield f'config_db_password: is missing, and service "{world.config_db.id}" is the database.'


def _shard_errors(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> Iterator[str]:
    """The instances that have no settings of their own are reported once, as their shard."""
    settings_by_place = {}
    for instance in world.instances:
        place = f"instances.{instance.id}" if instance.id in options.instances else f"shards.{instance.shard.id}"
        settings_by_place[place] = settings[instance.id]
    for place, own in settings_by_place.items():
        yield from _under(place, _workload_errors(own, "/tmp"))


def _service_errors(service: Service, settings: ServiceOptions, options: ManifestOptions) -> Iterator[str]:
    yield from _workload_errors(settings, service.volume)
    if holds_data(service) and (settings.replicas > 1 or "replicas" in settings.seed):
        yield "replicas: a service with a volume or a database has one pod. They cannot be raised or seeded."
    data = settings.env.get("PGDATA")
    if service.config_db and isinstance(data, str) and not data.startswith(f"{service.volume}/"):
        yield (
            f'env.PGDATA: "{data}" is not inside the volume at {service.volume}, so the data would go with the pod. '
            "Remove it, or set `volume` in world.toml to the folder above it."
        )
    if service.id in options.stopped and "replicas" in settings.seed:
        yield "seed: its replicas are left to another writer, so it cannot be stopped here. Stop it there."


def _workload_errors(settings: WorkloadOptions, own_folder: str) -> Iterator[str]:
    if settings.image:
        yield from _image_errors(settings.image)
    else:
        yield "image: is missing. Give one in `images`."
    yield from _resource_errors(settings.resources)
    yield from _mount_errors(settings.mounts, [own_folder])


def _image_errors(image: str) -> Iterator[str]:
    try:
        check_image(image)
    except ValueError as error:
        yield f"image: {error}"


def _resource_errors(resources: Resources) -> list[str]:
    return [f"resources: {fault}" for fault in resources.faults()]


def _mount_errors(mounts: Iterable[str], taken: Container[str]) -> Iterator[str]:
    for path in mounts:
        if path in taken or path.startswith(("/worldstack/", "/var/run/worldstack/")):
            yield f'mounts: "{path}" already has a volume. Choose another folder.'


def _keeper_errors(settings: Mapping[str, ShardOptions], options: ManifestOptions) -> Iterator[str]:
    """Of the features that the keeper's code serves: backups, the gate and metrics."""
    if options.backups:
        taken = {path for own in settings.values() for path in own.mounts}  # The keeper has the shard's mounts too.
        yield from _under("backups", _mount_errors(options.backups.mounts, taken))
    yield from _under("snapshots", _resource_errors(options.snapshots.resources))
    yield from _under("gate", _resource_errors(options.gate.resources))
    if options.backups:
        yield from _under("backups", _resource_errors(options.backups.resources))
    monitoring = options.monitoring
    if (monitoring.pod_monitor or monitoring.scrape_annotations or monitoring.rules) and not options.has_keeper:
        yield "monitoring: the metrics are the keeper's, and there is none. Save the worlds, with the guard on."
    if options.routing and options.routing.cors and not options.has_gate:
        yield "routing.cors: is served by the gate, and there is none. Turn it on, and save the worlds."


def _route_errors(service: Service, options: ManifestOptions) -> Iterator[str]:
    route = route_of(service, service_settings(service, options))
    if not route:
        return
    if not options.routing:
        yield "route: the tier has no routing."
    if service.config_db:
        yield "route: a database is not served over HTTP."
    if route.port not in service.served_ports:
        yield f"route: needs one of its ports in world.toml, which are {service.ports}."


def _host_errors(world: World, options: ManifestOptions) -> list[str]:
    """Only the first, since all hosts come from one pattern."""
    if not options.routing:
        return []
    hosts = [instance_host(world, instance.id, options.routing, options.region) for instance in world.instances]
    hosts += [service_address(world, name, route, options).host for name, route in routed_services(world, options)]
    for host in dict.fromkeys(hosts):
        if host and not _is_dns_name(host):
            return [f'routing.host: "{host}" is not a DNS name, whose parts have at most {MAX_LABEL} characters each.']
    return []


def _is_dns_name(host: str) -> bool:
    is_ip_address = host.replace(".", "").isdigit()
    if len(host) > _MAX_HOST or is_ip_address:
        return False
    labels = host.replace("--", "-").split(".")  # A host may have two hyphens together, as in `xn--`.
    return all(len(label) <= MAX_LABEL and LABEL.fullmatch(label) for label in labels)


def _migration_errors(world: World, settings: Migrations, options: ManifestOptions) -> Iterator[str]:
    members = [shard.id for shard in world.shards] + [service.id for service in world.services]
    if bool(settings.image) == bool(settings.image_of):
        yield "migrations: needs either image or image_of."
    elif settings.image_of and settings.image_of not in members:
        yield f'migrations.image_of: world.toml has no "{settings.image_of}". {choose_from(settings.image_of, members)}'
    elif settings.image_of and not (settings.command or settings.args):
        yield f"migrations: needs a command or args, or it would only start another {settings.image_of}."
    elif settings.image:
        yield from _under("migrations", _image_errors(settings.image))
    if not options.db_dsn:
        yield "migrations: need a database, and db_dsn is missing."
    if circle := circular_variables(dict(settings.env)):
        yield f"migrations.env: {' and '.join(circle)} are each made from another, so none has a value."
    yield from _under("migrations", _resource_errors(settings.resources))
