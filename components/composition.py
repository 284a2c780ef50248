"""A plan, as components."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pulumi

from worldstack.cluster.checks import wait_for_secrets
from worldstack.cluster.client import Cluster
from worldstack.components.component import Component, Delivery, Objects
from worldstack.components.game import Game
from worldstack.components.helpers import Nats, OtelCollector, Postgres
from worldstack.components.inputs import Inputs, revision_of, then
from worldstack.components.providers import stack_provider
from worldstack.components.reporting import in_thread, plain_errors
from worldstack.errors import refuse, warn
from worldstack.inputs.references import Kind
from worldstack.k8s.helpers import HelperPlace
from worldstack.k8s.objects import INSTANCE_LABEL, Manifest
from worldstack.planning.plan import Plan, references_secret_name, revision_placeholder
from worldstack.validation import given

H = TypeVar("H", Nats, Postgres, OtelCollector)

_SECRET_SECONDS = 30
_DESTROY_GUARD = (
    "destroying this stack ends all of its worlds and deletes its volumes; to consent, pass --ignore-protect"
)


@dataclass(frozen=True)
class Composed:
    urls: pulumi.Output[dict[str, str]]
    addresses: dict[Kind, pulumi.Input[str]]
    """What a stack that pins this one would use."""
    ready: pulumi.Output[Any]


class _Foundation(Game):
    """A game without its instances, which hold no volume and no password."""

    def _deliver(self, objects: Sequence[Manifest]) -> None:
        super()._deliver([each for each in objects if INSTANCE_LABEL not in each["metadata"].get("labels", {})])


def compose(plan: Plan, cluster: Cluster, pending: Mapping[Kind, str], foundation_only: bool) -> Composed:
    """`pending` are the addresses that only Pulumi knows."""
    context, rules = plan.sources.tier.context, plan.sources.settings
    provider = stack_provider(context)
    delivery = Delivery(rules, plan.owner, stack_provider(context, server_side=False) if rules.client_side else None)

    def after(*parts: pulumi.Input[pulumi.Resource]) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(providers=[provider], depends_on=list(parts))

    namespace = Objects("namespace", plan.namespace_objects, delivery, after())
    values = {str(kind): address for kind, address in pending.items()}
    secrets = {(references_secret_name(plan.world), plan.namespace): values} if values else {}
    extras = Objects("extras", plan.extra_objects, replace(delivery, timeout=None), after(namespace), secrets)
    prepared = then(extras.ready, lambda _: _once_secrets_exist(cluster, plan, extras))

    revisions = Inputs({revision_placeholder(kind): revision_of(address) for kind, address in pending.items()})

    def run_game(*earlier: pulumi.Input[pulumi.Resource]) -> Game:
        # Game generates the config_db's password, in the Secret that the plan names.
        options = revisions.filled(given(plan.game) | {"config_db_password": None})
        component = _Foundation if foundation_only else Game
        return component("game", plan.world, **options, delivery=delivery, opts=after(namespace, prepared, *earlier))

    # Shards start after their NATS, and stop before it.
    stopping = run_game() if plan.sources.config.is_dormant else None

    def helper(component: type[H], options: HelperPlace | None) -> H | None:
        opts = after(namespace, prepared, *([stopping.ready] if stopping else []))
        return component(**given(options), delivery=delivery, opts=opts) if options else None

    nats, db = helper(Nats, plan.helpers.nats), helper(Postgres, plan.helpers.db)
    otel = helper(OtelCollector, plan.helpers.otel)
    game = stopping or run_game(*(each.ready for each in (nats, db) if each))

    parts: list[Component] = [namespace, extras, game, *(each for each in (nats, db, otel) if each)]
    # `pulumi destroy` never runs the program. It does stop at a protected resource, and prints that one's name.
    pulumi.Stash(
        _DESTROY_GUARD,
        input="guard",
        opts=pulumi.ResourceOptions(protect=plan.sources.tier.protected, depends_on=parts),
    )

    supplied = {kind: reference.address for kind, reference in plan.references.items()} | dict(pending)
    addresses: dict[Kind, pulumi.Input[str] | None] = {
        "nats": nats.url if nats else supplied.get("nats"),
        "db": db.dsn if db else supplied.get("db", game.config_db_dsn),
        "otel": otel.endpoint if otel else supplied.get("otel"),
    }
    lent = {kind: address for kind, address in addresses.items() if address is not None}
    return Composed(game.urls, lent, pulumi.Output.all(*(each.ready for each in parts)))


async def _once_secrets_exist(cluster: Cluster, plan: Plan, extras: Component) -> Component:
    """Holds the workloads back until the Secrets that a controller makes for them are there."""
    if pulumi.runtime.is_dry_run():
        for problem in [] if cluster.was_unreachable else await in_thread(wait_for_secrets, cluster, plan, 0):
            warn(f"{problem} The update will wait {_SECRET_SECONDS} s for it.")
    else:
        with plain_errors():
            refuse(f"Stack {plan.sources.name}", await in_thread(wait_for_secrets, cluster, plan, _SECRET_SECONDS))
    return extras
