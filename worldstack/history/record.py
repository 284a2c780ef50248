"""A stack's record: what was last deployed with success, kept as an output in the stack's own Pulumi state."""

from contextlib import suppress
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from worldstack.errors import WorldstackError
from worldstack.history.locations import DataLocation, NatsIdentity, data_location
from worldstack.history.releases import Release, as_written, release_of
from worldstack.inputs.lifecycle import State
from worldstack.inputs.references import KINDS, Kind
from worldstack.k8s.objects.settings import instance_settings, service_settings
from worldstack.options.network import Callers
from worldstack.planning.images import MIGRATIONS
from worldstack.planning.plan import Plan
from worldstack.world import World

VERSION = 1

NO_SUCH_REFERENCE = "it has none"
"""Stored in records, and compared with theirs."""


class SharingPolicy(BaseModel):
    """On what terms another stack may use one of this stack's references."""

    refusal: str | None = None
    in_cluster: bool = False
    callers: Callers | None = None


class Record(BaseModel):
    version: int = VERSION
    tier: str
    protected: bool
    context: str
    namespace: str
    owner_label: str
    config: dict[str, Any]
    world: dict[str, Any]
    """world.toml's content, with the pools at the sizes deployed."""
    images: dict[str, str]
    """By instance or service ID. For a seeded image, the one that it was seeded with."""
    previous: Release | None = None
    """Only 0.1.0 wrote this: the last release that had other images."""
    releases: list[Release] = []
    home: DataLocation
    spent: list[str] = []
    """The names in `retire` that have been used."""
    loans: dict[Kind, SharingPolicy]
    borrows: list[str]
    """The stacks that it pins."""
    owner: str | None = None
    purpose: str | None = None
    repository: str | None = None
    commit: str | None = None
    data_scopes: list[str] = []
    expires: datetime | None = None
    state: State
    has_backups: bool = False
    has_seeded_images: bool = False

    @classmethod
    def of(cls, plan: Plan, previous: "Record | None" = None, nats: NatsIdentity | None = None) -> Self:
        config, seeded = plan.sources.config, seeded_images(plan)
        kept = {name: image for name, image in (previous.images if previous else {}).items() if name in seeded}
        return cls(
            tier=config.tier,
            protected=plan.sources.tier.protected,
            context=plan.sources.tier.context,
            namespace=plan.namespace,
            owner_label=plan.owner,
            borrows=sorted({each.stack.rpartition("/")[2] for each in plan.references.values() if each.stack}),
            config=config.model_dump(mode="json", exclude_unset=True),
            world=plan.world.model_dump(mode="json", exclude_defaults=True),
            images=configured_images(plan) | kept,
            home=data_location(plan, nats or NatsIdentity(), previous.home if previous else None),
            spent=[name for name in (previous.spent if previous else []) if name in config.retire],
            loans={kind: _sharing_policy(plan, kind) for kind in KINDS},
            owner=config.owner,
            purpose=config.purpose,
            data_scopes=plan.sources.settings.data_scopes,
            expires=config.expires,
            state=config.state,
            has_backups=plan.game.has_backups,
            has_seeded_images=bool(seeded),
        )

    @classmethod
    def from_output(cls, output: Any, stack: str) -> Self | None:
        if output is None:
            return None
        if output == {}:  # What Pulumi gives for a secret that it cannot decrypt.
            raise WorldstackError(
                f"The record of stack {stack} cannot be decrypted. It needs another passphrase or key."
            )
        with suppress(ValidationError):
            if (record := cls.model_validate(_with_integers(output))).version <= VERSION:
                return record
        raise WorldstackError(f"Stack {stack} was last deployed by a newer worldstack, or by another program. Upgrade.")

    def to_output(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    @property
    def deployed_world(self) -> World:
        return World.model_validate(self.world)

    @property
    def running_instances(self) -> list[str]:
        if self.state == "frozen" or self.config.get("asleep"):
            return []
        stopped = self.config.get("stopped", [])
        return [each.id for each in self.deployed_world.instances if each.id not in stopped]

    def image_of(self, name: str) -> str | None:
        """Of an instance, a service or the migrations."""
        return self.images.get(name) or (
            self.releases[-1].migration_image if name == MIGRATIONS and self.releases else None
        )

    def with_releases(self, releases: list[Release]) -> Self:
        origin = {"repository": releases[-1].repository, "commit": releases[-1].commit} if releases else {}
        return self.model_copy(update={"releases": releases, **origin})

    def release(self, plan: Plan) -> Release:
        """What deploying the plan that this was made of would be."""
        return as_written(release_of(plan.world, self.config, self.images, plan.migration_image), plan.sources)


def history_of(record: Record | None, attempt: Record | None) -> list[Release]:
    if (latest := attempt or record) and latest.releases:
        return latest.releases
    # Release 0.1.0 kept the last success, the one before it, and the last try.
    kept = [record.previous, record] if record else []
    found = [release_of(latest.deployed_world, each.config, each.images) for each in kept if each and latest]
    if attempt and attempt != record:
        failed = release_of(attempt.deployed_world, attempt.config, attempt.images)
        found.append(failed.model_copy(update={"outcome": "failed"}))
    return [each.model_copy(update={"number": number}) for number, each in enumerate(found, start=1)]


def configured_images(plan: Plan) -> dict[str, str]:
    return {name: str(settings.image) for name, settings in _workloads(plan).items()}


def seeded_images(plan: Plan) -> dict[str, str]:
    """The configured image of each instance and service whose image is left to another writer."""
    return {name: str(settings.image) for name, settings in _workloads(plan).items() if "image" in settings.seed}


def _workloads(plan: Plan) -> dict[str, Any]:
    services = {service.id: service_settings(service, plan.game) for service in plan.world.services}
    return {**instance_settings(plan.world, plan.game), **services}


def _sharing_policy(plan: Plan, kind: Kind) -> SharingPolicy:
    reference, policies = plan.references.get(kind), plan.sources.settings.network_policies
    if reference is None and kind == "db" and plan.world.config_db:
        return SharingPolicy(in_cluster=True, callers=Callers() if policies else None)
    if reference is None:
        return SharingPolicy(refusal=NO_SUCH_REFERENCE)
    if reference.secret:
        return SharingPolicy(
            refusal=f"its address is in Secret {plan.namespace}/{reference.secret.name}, which others cannot use"
        )
    if reference.stack:
        return SharingPolicy(refusal=f"it borrows its own from stack {reference.stack}; pin that one")
    if kind == "nats" and (plan.game.nats_credentials or plan.game.nats_ca):
        return SharingPolicy(
            refusal=f"its credentials are in namespace {plan.namespace}, which other namespaces cannot use"
        )
    provisioned = reference.is_provisioned
    return SharingPolicy(in_cluster=provisioned, callers=policies.borrowers if policies and provisioned else None)


def _with_integers(value: Any) -> Any:
    """Pulumi hands every number back as a float."""
    if isinstance(value, dict):
        return {key: _with_integers(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_with_integers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
