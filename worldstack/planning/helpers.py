"""The NATS, Postgres and collector that a stack provisions for itself."""

from dataclasses import dataclass
from typing import Any

from worldstack.inputs.references import Kind, Reference
from worldstack.inputs.sources import Sources
from worldstack.k8s.helpers.nats import nats_manifests
from worldstack.k8s.helpers.otel import otel_collector_manifests
from worldstack.k8s.helpers.postgres import postgres_manifests
from worldstack.k8s.objects.common import Manifest, pending_secret, present
from worldstack.names import dns_label
from worldstack.options.helpers import MAX_NAME
from worldstack.options.nats import NatsOptions
from worldstack.options.otel import OtelCollectorOptions
from worldstack.options.postgres import PostgresOptions
from worldstack.options.values import SecretRef
from worldstack.validation import given


@dataclass(frozen=True)
class Helpers:
    """The options of each helper that the stack provisions."""

    nats: NatsOptions | None
    db: PostgresOptions | None
    otel: OtelCollectorOptions | None

    @property
    def addresses(self) -> dict[Kind, str | SecretRef]:
        addresses: dict[Kind, str | SecretRef] = {}
        if self.nats:
            addresses["nats"] = self.nats.url
        if self.db:
            addresses["db"] = self.db.dsn
        if self.otel:
            addresses["otel"] = self.otel.endpoint
        return addresses

    @property
    def rotated(self) -> dict[Kind, NatsOptions | PostgresOptions]:
        """The helpers that run, and that have had more than one password."""
        both: dict[Kind, NatsOptions | PostgresOptions | None] = {"nats": self.nats, "db": self.db}
        return {kind: each for kind, each in both.items() if each and each.password_generation > 1 and not each.stopped}

    def manifests(self, kind: Kind) -> list[Manifest]:
        if kind == "nats" and self.nats:
            return [_password_secret(self.nats), *nats_manifests(self.nats)]
        if kind == "db" and self.db:
            return [_password_secret(self.db), *postgres_manifests(self.db)]
        if kind == "otel" and self.otel:
            return otel_collector_manifests(self.otel)
        return []


def provisioned_helpers(sources: Sources, references: dict[Kind, Reference]) -> Helpers:
    provisioned = [kind for kind, reference in references.items() if reference.is_provisioned]
    volume = present(storage_class=sources.settings.storage_class)
    nats = db = otel = None
    if "nats" in provisioned:
        nats = NatsOptions.model_validate(volume | _options(sources, "nats"))
    if "db" in provisioned:
        db = PostgresOptions.model_validate(volume | _options(sources, "db") | {"database": sources.world.project})
    if "otel" in provisioned:
        otel = OtelCollectorOptions.model_validate(_options(sources, "otel"))
    return Helpers(nats, db, otel)


def _options(sources: Sources, kind: Kind) -> dict[str, Any]:
    settings = sources.settings
    return {
        "name": dns_label(f"{sources.world.project}-{kind}", MAX_NAME),
        "namespace": sources.namespace,
        "pods": settings.pods,
        "stopped": sources.is_dormant,
        "callers": settings.network_policies.borrowers if settings.network_policies else None,
        **given(getattr(settings.provisioned, kind)),
    }


def _password_secret(helper: NatsOptions | PostgresOptions) -> Manifest:
    keys = helper.secret_values("unused").keys()
    return pending_secret(helper.name, helper.namespace, keys)
