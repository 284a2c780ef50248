"""From a stack's tier and config to the options that the game's builders take."""

from typing import Any

from worldstack.errors import warn
from worldstack.inputs.references import Kind, References
from worldstack.inputs.sources import Sources
from worldstack.k8s.game.manifests import sized
from worldstack.k8s.game.services import config_db_secret_name
from worldstack.k8s.game.validation import unknown_name_errors
from worldstack.k8s.objects.common import present
from worldstack.merging import merge
from worldstack.names import sanitise
from worldstack.options.game import ManifestOptions
from worldstack.options.gate import Gate
from worldstack.options.nats import NatsOptions
from worldstack.options.routing import Routing
from worldstack.options.snapshots import Snapshots
from worldstack.options.values import SecretRef
from worldstack.options.workloads import EVERY
from worldstack.planning.images import choose_images, fill_image
from worldstack.validation import given
from worldstack.world import World


def sized_world(sources: Sources) -> World:
    """With each pool at the stack's size, and none over the tier's cap."""
    world = sized(sources.world, sources.settings.shards)
    cap = sources.tier.max_pool_size
    return world.with_pool_sizes({shard.id: cap for shard in world.shards if shard.pool_size > cap})


def workload_options(sources: Sources, world: World, problems: list[str]) -> dict[str, Any]:
    """The settings of shards, instances and services, with their images and pool sizes already worked out."""
    settings = sources.settings
    for problem in unknown_name_errors(sources.world, shards=sources.tier.shards, services=sources.tier.services):
        warn(f"tier {sources.config.tier}: {problem}")

    options: dict[str, Any] = {"images": choose_images(sources, problems), "instances": {}}
    for table, members in (("shards", world.shards), ("services", world.services)):
        known = {EVERY, *(member.id for member in members)}
        options[table] = {
            name: own.model_dump(exclude_unset=True, exclude={"image", "pool_size"})
            for name, own in getattr(settings, table).items()
            if name in known
        }
    for service in options["services"].values():
        route = service.get("route") or {}
        if route.get("host"):
            route["host"] = route["host"].replace("{stack}", sanitise(sources.name))

    shard_of = {instance.id: instance.shard.id for instance in world.instances}
    for name, own in settings.instances.items():
        if name not in shard_of:
            continue
        options["instances"][name] = given(own)
        if own.image:
            image = fill_image(sources, own.image, shard_of[name], sources.image_tag, problems)
            options["instances"][name]["image"] = image
    return merge({"services": {EVERY: present(storage_class=settings.storage_class)}}, options)


def game_options(
    sources: Sources,
    world: World,
    chosen: References,
    addresses: dict[Kind, str | SecretRef],
    own_nats: NatsOptions | None,
    workloads: dict[str, Any],
) -> ManifestOptions:
    """`world` has its pools at the stack's sizes."""
    tier = sources.tier
    settings = sources.settings
    if tier.snapshots.max_bytes and tier.snapshots.storage == "s3":
        warn(f"tier {sources.config.tier}: snapshots.max_bytes: has no effect on S3.")
    return ManifestOptions(
        namespace=sources.namespace,
        nats_url=addresses["nats"],
        nats_credentials=chosen.nats.credentials if chosen.nats else None,
        nats_ca=chosen.nats.ca if chosen.nats else None,
        auth_mode="dev" if chosen.auth == "dev" else "argus",
        argus_auth_url=None if chosen.auth == "dev" else chosen.auth,
        db_dsn=addresses.get("db"),
        config_db_password=SecretRef(name=config_db_secret_name(world), key="password") if world.config_db else None,
        otel_endpoint=addresses.get("otel"),
        region=tier.region,
        debug=tier.debug,
        snapshots=_snapshots(tier.snapshots, own_nats),
        routing=_routing(sources),
        gate=Gate.model_validate({"replicas": 2 if tier.protected else 1} | given(settings.gate)),
        callers=settings.network_policies.routers if settings.network_policies else None,
        monitoring=settings.monitoring,
        rehearsal=settings.rehearsal,
        pods=settings.pods,
        stopped=_stopped(sources, world),
        **workloads,
    )


def _snapshots(snapshots: Snapshots, own_nats: NatsOptions | None) -> Snapshots:
    """On a NATS whose size we know, checkpoints get half, so that they can never crowd out the engine's own saves."""
    if not own_nats:
        return snapshots
    cap = {"checkpoints": {"max_bytes": own_nats.usable_bytes // 2}}
    return Snapshots.model_validate(merge(cap, given(snapshots)))


def _routing(sources: Sources) -> Routing | None:
    if not sources.tier.routing:
        return None
    routing = sources.tier.routing.model_copy(update=present(host=sources.config.host))
    return routing.model_copy(update={"host": routing.host_for(stack=sources.name)})


def _stopped(sources: Sources, world: World) -> list[str]:
    if not sources.is_dormant:
        return sources.config.stopped
    return [each.id for each in world.instances] + [each.id for each in world.services]
