"""The one plan that `render`, `diff` and the Pulumi program all work from. Making it is pure."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from worldstack.errors import refuse, warn
from worldstack.inputs.references import Kind, Reference
from worldstack.inputs.sources import Sources
from worldstack.inputs.transforms import StackInfo
from worldstack.k8s.game.manifests import game_manifests
from worldstack.k8s.game.services import config_db_secret_name
from worldstack.k8s.game.validation import option_errors
from worldstack.k8s.keeper.pods import backup_source
from worldstack.k8s.objects.common import Manifest, pending_secret
from worldstack.k8s.objects.declaration import declare, owner_of
from worldstack.k8s.objects.jobs import is_migration
from worldstack.options.game import ManifestOptions
from worldstack.planning import customisation
from worldstack.planning.backups import backup_options, backup_secret_name
from worldstack.planning.description import described_namespace, given_tag_manifests
from worldstack.planning.extra_objects import extra_objects, qualify_kinds
from worldstack.planning.game import game_options, sized_world, workload_options
from worldstack.planning.helpers import Helpers, provisioned_helpers
from worldstack.planning.job_names import with_changed_jobs_renamed
from worldstack.planning.migrations import migration_options
from worldstack.planning.protection import unprotected_errors
from worldstack.planning.references import addresses_of, references_secret_name, used_references, warn_of_otlp_over_http
from worldstack.planning.sync_waves import in_sync_waves
from worldstack.planning.transforms import transformed
from worldstack.world import World

Part = Literal["namespace", "extras", "nats", "db", "otel", "game"]
Parts = dict[Part, list[Manifest]]


@dataclass(frozen=True)
class Plan:
    sources: Sources
    world: World
    """With its pools at the stack's sizes."""
    references: dict[Kind, Reference]
    """Those that the stack uses."""
    helpers: Helpers
    game: ManifestOptions
    parts: Parts
    """The objects, exactly as they are checked, rendered and delivered."""

    @property
    def namespace(self) -> str:
        return self.sources.namespace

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
        """None if the migrations run in the image of a shard or a service."""
        return self.game.migrations.image if self.game.migrations else None

    @property
    def objects(self) -> list[Manifest]:
        """What the stack deploys, in the order of delivery, with placeholders for the Secrets' values."""
        return _flattened(self.parts)


def plan(sources: Sources) -> Plan:
    """Raises WorldstackError, with every reason, unless all that the stack needs resolves."""
    problems: list[str] = []
    world = sized_world(sources)
    chosen = sources.tier.references.pinned(sources.config.pins)
    references = used_references(sources, chosen, problems)
    helpers = provisioned_helpers(sources, references)
    workloads = workload_options(sources, world, problems)
    backups = backup_options(sources, helpers.db.image if helpers.db else None, problems)
    workloads |= migration_options(sources, references.get("db"), helpers.db, problems)
    extras = extra_objects(sources.extra_objects, sources.namespace, problems)
    problems += unprotected_errors(sources)
    refuse(sources.config_file, problems)

    game = game_options(sources, world, chosen, addresses_of(world, references, helpers), helpers.nats, workloads)
    game = game.model_copy(update={"backups": backups})
    if helpers.db:
        helpers = replace(helpers, db=helpers.db.model_copy(update={"recover_from": backup_source(world, game)}))
    warn_of_otlp_over_http(references, helpers)
    refuse(sources.config_file, option_errors(world, game))

    parts = _build(sources, world, references, helpers, game)
    parts["extras"] = [*qualify_kinds(extras, _flattened(parts)), *parts["extras"]]
    parts = _customised(sources, world, parts)
    if game.migrations or game.has_rehearsal:
        parts = {part: in_sync_waves(part, objects) for part, objects in parts.items()}
    return Plan(sources, world, references, helpers, game, parts)


def plan_for_any_tag(sources: Sources) -> Plan:
    """For work that does not depend on the images. A stack may have no tag but the one that its record remembers."""
    if sources.image_tag or sources.tier.load:
        return plan(sources)
    return plan(sources.with_request(sources.request.model_copy(update={"tag": "unknown"})))


def _build(
    sources: Sources, world: World, references: dict[Kind, Reference], helpers: Helpers, game: ManifestOptions
) -> Parts:
    """worldstack's own objects, before the user has changed any."""

    def secret(name: str, keys: Collection[str]) -> list[Manifest]:
        return [pending_secret(name, sources.namespace, keys)] if keys else []

    pending_addresses = [kind for kind, reference in references.items() if reference.is_pending]
    backup_variables = list(sources.settings.backups.pulumi_secrets) if game.backups else []
    config_db_keys = ["password", "uri"] if world.config_db else []
    return {
        "namespace": [described_namespace(sources)] if sources.tier.create_namespace else [],
        "extras": [
            *given_tag_manifests(sources),
            *secret(references_secret_name(world), pending_addresses),
            *secret(backup_secret_name(world), backup_variables),
        ],
        "nats": helpers.manifests("nats"),
        "db": helpers.manifests("db"),
        "otel": helpers.manifests("otel"),
        "game": [*secret(config_db_secret_name(world), config_db_keys), *game_manifests(world, game)],
    }


def _customised(sources: Sources, world: World, built: Parts) -> Parts:
    """With the user's patches, and then the user's transforms."""
    _check_patches(sources, _flattened(built))
    owner = owner_of(sources.project.name, sources.name)
    parts = {part: declare(objects, owner, sources.settings) for part, objects in built.items()}

    config = {**sources.document, **sources.request.as_config_keys()}
    stack = StackInfo(sources.name, sources.config.tier, sources.namespace, world, config)
    for transform in sources.transforms:
        parts = transformed(parts, "extras", transform, stack, owner)
    parts["game"] = with_changed_jobs_renamed(built["game"], parts["game"])
    return parts


def _check_patches(sources: Sources, objects: list[Manifest]) -> None:
    refuse(sources.config_file, list(customisation.patch_errors(objects, sources.settings)))
    for problem in customisation.unused_removals(objects, sources.settings):
        warn(problem)
    # A tier serves stacks that differ, so only the stack's own patterns must match.
    refuse(sources.config_file, list(customisation.unused_patterns(objects, sources.config)))
    for problem in customisation.unused_patterns(objects, sources.tier):
        warn(f"tier {sources.config.tier}: {problem}")


def _flattened(parts: Parts) -> list[Manifest]:
    return [manifest for part in parts.values() for manifest in part]
