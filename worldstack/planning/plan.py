"""The one plan that `render`, `diff` and the Pulumi program all work from. Making it is pure."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal

from worldstack.errors import refuse, warn
from worldstack.inputs.project import Project
from worldstack.inputs.references import KINDS, Kind, Reference, References
from worldstack.inputs.sources import Sources, load_sources
from worldstack.inputs.transforms import StackInfo
from worldstack.k8s.game.manifests import game_manifests, sized
from worldstack.k8s.game.migrations import is_migration
from worldstack.k8s.game.services import config_db_secret_name
from worldstack.k8s.game.validation import option_errors, unknown_name_errors
from worldstack.k8s.helpers.nats import nats_manifests
from worldstack.k8s.helpers.otel import HTTP_PORT, otel_collector_manifests
from worldstack.k8s.helpers.postgres import postgres_manifests
from worldstack.k8s.keeper.pods import backup_source
from worldstack.k8s.objects.common import Manifest, pending_secret, present
from worldstack.k8s.objects.declaration import declare, owner_of
from worldstack.merging import merge
from worldstack.names import dns_label, sanitise
from worldstack.options.delivery import DeliveryRules
from worldstack.options.game import ManifestOptions
from worldstack.options.gate import Gate
from worldstack.options.helpers import MAX_NAME
from worldstack.options.nats import NatsOptions
from worldstack.options.otel import GRPC_PORT, OtelCollectorOptions
from worldstack.options.postgres import PostgresOptions
from worldstack.options.snapshots import Snapshots
from worldstack.options.values import SecretRef
from worldstack.options.workloads import EVERY
from worldstack.placeholders import placeholder
from worldstack.planning import customisation
from worldstack.planning.backups import backup_options, backup_secret_name
from worldstack.planning.description import described_namespace, given_tag_manifests
from worldstack.planning.extra_objects import extra_objects, told_apart
from worldstack.planning.images import choose_images, fill_image
from worldstack.planning.migrations import in_sync_waves, migration_options
from worldstack.planning.transforms import transformed
from worldstack.validation import given
from worldstack.world import World

Part = Literal["namespace", "extras", "nats", "db", "otel", "game"]


@dataclass(frozen=True)
class Helpers:
    """The options of each helper that the stack provisions."""

    nats: NatsOptions | None
    db: PostgresOptions | None
    otel: OtelCollectorOptions | None

    @property
    def rotated(self) -> dict[Kind, NatsOptions | PostgresOptions]:
        """Those that run, and have had more than one password."""
        both: dict[Kind, NatsOptions | PostgresOptions | None] = {"nats": self.nats, "db": self.db}
        return {kind: each for kind, each in both.items() if each and each.password_generation > 1 and not each.stopped}


@dataclass(frozen=True)
class Plan:
    sources: Sources
    world: World
    """With its pools at the stack's sizes."""
    namespace: str
    references: dict[Kind, Reference]
    """Those that the stack uses."""
    helpers: Helpers
    game: ManifestOptions
    parts: dict[Part, list[Manifest]]
    """The objects, exactly as they are checked, rendered and delivered."""

    @property
    def owner(self) -> str:
        return owner_of(self.sources.project.name, self.sources.name)

    @property
    def pending_references(self) -> dict[Kind, Reference]:
        return {kind: reference for kind, reference in self.references.items() if reference.is_pending}

    @property
    def migration(self) -> Manifest | None:
        return next(filter(is_migration, self.parts["game"]), None)

    @property
    def migration_image(self) -> str | None:
        """If it is not that of a shard or a service."""
        return self.game.migrations.image if self.game.migrations else None

    @property
    def objects(self) -> list[Manifest]:
        """What the stack deploys, in the order of delivery, with placeholders for the Secrets' values."""
        return [manifest for part in self.parts.values() for manifest in part]


def references_secret_name(world: World) -> str:
    """The Secret that holds addresses which only Pulumi knows."""
    return dns_label(f"{world.project}-references")


def revision_name(kind: Kind) -> str:
    """Of the placeholder that changes when that Secret's value does."""
    return f"revision-of-{kind}"


def plan(sources: Sources) -> Plan:
    """Raises WorldstackError, with every reason, unless all that the stack needs resolves."""
    problems: list[str] = []
    world = _sized_world(sources)
    namespace = sources.config.namespace or dns_label(f"{world.project}-{sources.name}")
    chosen = sources.tier.references.pinned(sources.config.pins)
    references = _needed_references(sources, chosen, problems)
    helpers = _helpers(sources, references, namespace)
    workloads = _workload_options(sources, world, problems)
    backups = backup_options(sources, helpers.db.image if helpers.db else None, problems)
    workloads |= migration_options(sources, references.get("db"), helpers.db, problems)
    extras = extra_objects(sources.extra_objects, namespace, problems)
    refuse(sources.config_file, list(dict.fromkeys(problems)))

    game = _game_options(sources, namespace, chosen, _addresses(world, references, helpers), workloads)
    game = _with_room_for_saves(game, helpers.nats).model_copy(update={"backups": backups})
    if helpers.db:
        helpers = replace(helpers, db=helpers.db.model_copy(update={"recover_from": backup_source(world, game)}))
    _warn_of_snapshot_settings(sources)
    _warn_of_otlp_over_http(references, helpers)
    refuse(sources.config_file, option_errors(world, game))
    pending = [kind for kind, reference in references.items() if reference.is_pending]
    built: dict[Part, list[Manifest]] = {
        "namespace": [described_namespace(sources, namespace)] if sources.tier.create_namespace else [],
        "extras": [
            *given_tag_manifests(sources, namespace),
            *_secret(references_secret_name(world), namespace, pending),
            *_secret(backup_secret_name(world), namespace, sources.settings.backups.pulumi_secrets if backups else []),
        ],
        **_helper_parts(helpers),
        "game": [
            *_secret(config_db_secret_name(world), namespace, ["password", "uri"] if world.config_db else []),
            *game_manifests(world, game),
        ],
    }
    built["extras"][:0] = told_apart(extras, [manifest for part in built.values() for manifest in part])
    rules = sources.settings
    _check_customisation(sources, rules, [manifest for part in built.values() for manifest in part])
    owner = owner_of(sources.project.name, sources.name)
    parts = {part: declare(objects, owner, rules) for part, objects in built.items()}
    stack = StackInfo(sources.name, sources.config.tier, namespace, world, sources.document)
    for transform in sources.transforms:
        parts = transformed(parts, "extras", transform, stack, owner)
    if game.migrations:
        parts = {part: in_sync_waves(part, objects) for part, objects in parts.items()}
    return Plan(sources, world, namespace, references, helpers, game, parts)


def _secret(name: str, namespace: str, keys: Collection[str]) -> list[Manifest]:
    return [pending_secret(name, namespace, keys)] if keys else []


def _helper_parts(helpers: Helpers) -> dict[Part, list[Manifest]]:
    def secret(helper: NatsOptions | PostgresOptions) -> Manifest:
        return pending_secret(helper.name, helper.namespace, helper.secret_values("unused"))

    return {
        "nats": [secret(helpers.nats), *nats_manifests(helpers.nats)] if helpers.nats else [],
        "db": [secret(helpers.db), *postgres_manifests(helpers.db)] if helpers.db else [],
        "otel": otel_collector_manifests(helpers.otel) if helpers.otel else [],
    }


def _check_customisation(sources: Sources, rules: DeliveryRules, objects: list[Manifest]) -> None:
    refuse(sources.config_file, list(dict.fromkeys(customisation.patch_errors(objects, rules))))
    for problem in customisation.unused_removals(objects, rules):
        warn(problem)
    # A tier serves stacks that differ, so only the stack's own patterns must match.
    refuse(sources.config_file, list(customisation.unused_patterns(objects, sources.config)))
    for problem in customisation.unused_patterns(objects, sources.tier):
        warn(f"tier {sources.config.tier}: {problem}")


def _sized_world(sources: Sources) -> World:
    world, cap = sized(sources.world, sources.settings.shards), sources.tier.max_pool_size
    return world.with_pool_sizes({shard.id: cap for shard in world.shards if shard.pool_size > cap})


def _needed_references(sources: Sources, chosen: References, problems: list[str]) -> dict[Kind, Reference]:
    world, tier = sources.world, sources.config.tier
    references: dict[Kind, Reference] = {kind: reference for kind in KINDS if (reference := getattr(chosen, kind))}
    needs_database = bool(world.needs_database or sources.settings.migrations)
    if "db" in references and not sources.config.pins.db and (world.config_db or not needs_database):
        references.update(_offered_database(sources, references.pop("db")))
    references = {kind: reference for kind, reference in references.items() if not reference.is_none}

    missing = {
        "nats": "nats" not in references and "every shard needs NATS",
        "db": ("db" not in references and needs_database and not world.config_db)
        and ("a service sets db = true" if world.needs_database else "migrations need a database"),
        "auth": not chosen.auth and 'shards must be told to trust "dev" callers or an Argus URL',
    }
    problems += (
        f"pins.{kind}: {need}, and tier {tier} gives none. Pin one, or add it to [{tier}.references]."
        for kind, need in missing.items()
        if need
    )
    if chosen.auth == "dev" and world.auth.mode == "argus" and not sources.config.pins.auth:
        warn(f"world.toml asks for Argus auth, but tier {tier} uses dev auth. To use Argus, pin auth: {world.auth.url}")
    problems += (
        f"pins.{kind}: a stack cannot borrow from itself."
        for kind, reference in references.items()
        if reference.stack == sources.name
    )
    return references


def _offered_database(sources: Sources, reference: Reference) -> dict[Kind, Reference]:
    """The tier's, where world.toml shows no need of it. The shards' code may use it, but its absence stops nothing."""
    if sources.world.config_db or reference.stack == sources.name:
        return {}
    if reference.pulumi_secret and reference.pulumi_secret not in sources.secret_keys:
        warn(f'The shards get no DB_DSN, as the stack has no secret "{reference.pulumi_secret}". Pin db: none.')
        return {}
    optional = reference.secret and reference.secret.model_copy(update={"optional": True})
    return {"db": reference.model_copy(update={"secret": optional})}


def _helpers(sources: Sources, references: dict[Kind, Reference], namespace: str) -> Helpers:
    settings, project = sources.settings, sources.world.project
    policies, volume = settings.network_policies, present(storage_class=settings.storage_class)

    def options(kind: Kind) -> dict[str, Any] | None:
        if kind not in references or not references[kind].is_provisioned:
            return None
        return {
            "name": dns_label(f"{project}-{kind}", MAX_NAME),
            "namespace": namespace,
            "pods": settings.pods,
            "stopped": sources.config.is_dormant,
            "callers": policies and policies.borrowers,
            **given(getattr(settings.provisioned, kind)),
        }

    nats, db, otel = map(options, KINDS)
    return Helpers(
        nats=NatsOptions.model_validate(volume | nats) if nats else None,
        db=PostgresOptions.model_validate(volume | db | {"database": project}) if db else None,
        otel=OtelCollectorOptions.model_validate(otel) if otel else None,
    )


def _addresses(world: World, references: dict[Kind, Reference], helpers: Helpers) -> dict[Kind, str | SecretRef]:
    """What the game is given for each reference. From here on, nothing knows where an address came from."""
    provided: dict[Kind, Any] = {
        "nats": helpers.nats and helpers.nats.url,
        "db": helpers.db and helpers.db.dsn,
        "otel": helpers.otel and helpers.otel.endpoint,
    }
    addresses: dict[Kind, str | SecretRef] = {}
    if world.config_db:
        addresses["db"] = SecretRef(name=config_db_secret_name(world), key="uri")
    for kind, reference in references.items():
        pending = SecretRef(name=references_secret_name(world), key=kind, revision=placeholder(revision_name(kind)))
        addresses[kind] = provided[kind] or reference.address or reference.secret or pending
    return addresses


def _workload_options(sources: Sources, world: World, problems: list[str]) -> dict[str, Any]:
    """The settings of shards, instances and services, with images and pool sizes already worked out."""
    settings = sources.settings
    for problem in unknown_name_errors(sources.world, shards=sources.tier.shards, services=sources.tier.services):
        warn(f"tier {sources.config.tier}: {problem}")
    shard_of = {instance.id: instance.shard.id for instance in world.instances}
    options: dict[str, Any] = {"images": choose_images(sources, problems), "instances": {}}
    for table, members in (("shards", world.shards), ("services", world.services)):
        known = {EVERY, *(member.id for member in members)}
        options[table] = {
            name: own.model_dump(exclude_unset=True, exclude={"image", "pool_size"})
            for name, own in getattr(settings, table).items()
            if name in known
        }
    for own in options["services"].values():
        if host := (own.get("route") or {}).get("host"):
            own["route"]["host"] = host.replace("{stack}", sanitise(sources.name))
    for name, own in settings.instances.items():
        if name in shard_of:
            image = own.image and fill_image(sources, own.image, shard_of[name], sources.config.image_tag, problems)
            options["instances"][name] = given(own) | present(image=image)
    return merge({"services": {EVERY: present(storage_class=settings.storage_class)}}, options)


def _game_options(
    sources: Sources,
    namespace: str,
    chosen: References,
    addresses: dict[Kind, str | SecretRef],
    workloads: dict[str, Any],
) -> ManifestOptions:
    world, tier, policies = sources.world, sources.tier, sources.settings.network_policies
    routing = tier.routing and tier.routing.model_copy(update=present(host=sources.config.host))
    return ManifestOptions(
        namespace=namespace,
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
        snapshots=tier.snapshots,
        routing=routing and routing.model_copy(update={"host": routing.host_for(stack=sources.name)}),
        gate=Gate.model_validate({"replicas": 2 if tier.protected else 1} | given(sources.settings.gate)),
        callers=policies.routers if policies else None,
        monitoring=sources.settings.monitoring,
        pods=sources.settings.pods,
        stopped=_stopped(sources),
        **workloads,
    )


def _with_room_for_saves(game: ManifestOptions, nats: NatsOptions | None) -> ManifestOptions:
    """On a NATS whose size we know, checkpoints get half, so that they can never crowd out the engine's own saves."""
    if not nats:
        return game
    capped = merge({"checkpoints": {"max_bytes": nats.usable_bytes // 2}}, given(game.snapshots))
    return game.model_copy(update={"snapshots": Snapshots.model_validate(capped)})


def _warn_of_snapshot_settings(sources: Sources) -> None:
    snapshots, place = sources.tier.snapshots, f"tier {sources.config.tier}: snapshots"
    if sources.tier.protected and not snapshots.guard:
        warn(
            f"{place}.guard: false leaves this protected tier without checkpoints, and a failed boot can wipe a world."
        )
    if snapshots.max_bytes and snapshots.storage == "s3":
        warn(f"{place}.max_bytes: has no effect on S3.")
    if sources.tier.protected and isinstance(snapshots.checkpoints.webhook, str):
        warn(
            f"{place}.checkpoints.webhook: anyone who can list pods can read it. Give it as {{secret = {{name, key}}}}."
        )


def _warn_of_otlp_over_http(references: dict[Kind, Reference], helpers: Helpers) -> None:
    address = references["otel"].address if "otel" in references else None
    for place, value in (("otel", address), ("provisioned.otel.export_to", helpers.otel and helpers.otel.export_to)):
        if str(value).endswith(f":{HTTP_PORT}"):
            warn(f"{place}: {HTTP_PORT} is for OTLP over HTTP, and gRPC is sent. Its port is usually {GRPC_PORT}.")


def _stopped(sources: Sources) -> list[str]:
    world = _sized_world(sources)
    everything = [each.id for each in world.instances] + [each.id for each in world.services]
    return everything if sources.config.is_dormant else sources.config.stopped


def plan_for_any_tag(project: Project, stack: str) -> Plan:
    """For work that does not depend on the images. A stack may have no tag but the one that its record remembers."""
    sources = load_sources(project, stack)
    if not (sources.config.image_tag or sources.tier.load):
        sources = replace(sources, config=sources.config.model_copy(update={"tag": "unknown"}))
    return plan(sources)
