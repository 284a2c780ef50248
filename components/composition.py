"""A plan, as components."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pulumi

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.checks.preflight import wait_for_secrets
from worldstack.cluster.rollout.password_rotation import Helper, admit_login, end_old_logins
from worldstack.components.component import Component, Delivery
from worldstack.components.credentials import config_db_credentials, helper_credentials, revision_of
from worldstack.components.inputs import then
from worldstack.components.providers import stack_provider
from worldstack.components.reporting import in_thread, plain_errors
from worldstack.errors import refuse, warn
from worldstack.inputs.references import Kind
from worldstack.k8s.game.services import config_db_secret_name
from worldstack.k8s.objects.common import INSTANCE_LABEL, Manifest
from worldstack.planning.backups import backup_secret_name
from worldstack.planning.plan import Plan, references_secret_name, revision_name

_HELPER_COMPONENTS: dict[Kind, str] = {"nats": "Nats", "db": "Postgres", "otel": "OtelCollector"}
_SECRET_SECONDS = 30
# `pulumi destroy` never runs the program, and prints only the URN of a protected resource. So this name is in every
# stack's state, where it must stay letter for letter. Nothing reads it: `worldstack destroy` goes by the record.
_DESTROY_GUARD_NAME = (
    "destroying this stack ends all of its worlds and deletes its volumes; to consent, pass --ignore-protect"
)


@dataclass(frozen=True)
class Composed:
    addresses: dict[Kind, pulumi.Input[str]]
    """What a stack that pins this one would use."""
    ready: pulumi.Output[Any]


class _Part(Component):
    """Delivers one of the plan's parts, once Pulumi's values are in it. Its URN is that of the public component."""

    def add_secret(self, name: str, values: Mapping[str, pulumi.Input[str]]) -> None:
        self._inputs.add_secret(name, "", values)

    def deliver(self, objects: Sequence[Manifest], inputs: Mapping[str, pulumi.Input[str]] | None = None) -> Self:
        for name, value in (inputs or {}).items():
            self._inputs.add(name, value)
        self._deliver(objects)
        self.register_outputs({})
        return self

    def then_do(self, work: Callable[[Cluster, Helper], object], helper: Helper, after: pulumi.Output[Any]) -> None:
        self._tend(helper, work, after)


def compose(
    plan: Plan, cluster: Cluster, pending: Mapping[Kind, str], secrets: Mapping[str, Any], without_instances: bool
) -> Composed:
    """`pending` are the addresses that only Pulumi knows, and `secrets` the stack's Pulumi secrets."""
    context, rules, world = plan.sources.tier.context, plan.sources.settings, plan.world
    provider = stack_provider(context)
    delivery = Delivery(rules, plan.owner, stack_provider(context, server_side=False) if rules.client_side else None)
    addresses: dict[Kind, pulumi.Input[str]] = {
        kind: address
        for kind, reference in plan.references.items()
        if (address := pending.get(kind, reference.address))
    }

    def part(kind: str, name: str, *after: pulumi.Input[pulumi.Resource], wait: bool = True) -> _Part:
        options = pulumi.ResourceOptions(providers=[provider], depends_on=list(after))
        return _Part(name, delivery if wait else replace(delivery, timeout=None), options, kind)

    namespace = part("Objects", "namespace").deliver(plan.parts["namespace"])
    extras = part("Objects", "extras", namespace, wait=False)
    extras.add_secret(references_secret_name(world), {str(kind): address for kind, address in pending.items()})
    for_restic = rules.backups.pulumi_secrets if plan.game.backups else {}
    extras.add_secret(backup_secret_name(world), {name: str(secrets[key]) for name, key in for_restic.items()})
    prepared = then(extras.deliver(plan.parts["extras"]).ready, lambda _: _once_secrets_exist(cluster, plan, extras))

    def run_game(*after: pulumi.Input[pulumi.Resource]) -> _Part:
        game = part("Game", "game", namespace, prepared, *after)
        if world.config_db:
            values = config_db_credentials("game", game, world, plan.namespace)
            game.add_secret(config_db_secret_name(world), values)
            if "db" not in plan.references:
                addresses["db"] = values["uri"]
        objects = [
            each
            for each in plan.parts["game"]
            if not (without_instances and INSTANCE_LABEL in each["metadata"]["labels"])
        ]
        return game.deliver(objects, {revision_name(kind): revision_of(value) for kind, value in pending.items()})

    # Shards start after their NATS, and stop before it.
    stopping = run_game() if plan.sources.config.is_dormant else None
    helpers: dict[Kind, _Part] = {}
    for kind, component in _HELPER_COMPONENTS.items():
        if options := getattr(plan.helpers, kind):
            helper = helpers[kind] = part(
                component, options.name, namespace, prepared, *([stopping.ready] if stopping else [])
            )
            if kind == "otel":
                addresses[kind] = options.endpoint
            else:
                helper.add_secret(
                    options.name, values := helper_credentials(options.name, helper, options, plan.namespace)
                )
                addresses[kind] = values["url" if kind == "nats" else "uri"]
            helper.deliver(plan.parts[kind])
    for kind, rotated in plan.helpers.rotated.items():
        helpers[kind].then_do(admit_login, rotated, after=helpers[kind].ready)
    game = stopping or run_game(*(helper.ready for kind, helper in helpers.items() if kind != "otel"))
    for kind, rotated in plan.helpers.rotated.items():
        helpers[kind].then_do(end_old_logins, rotated, after=game.ready)

    parts = [namespace, extras, game, *helpers.values()]
    guard = pulumi.ResourceOptions(protect=plan.sources.tier.protected, depends_on=parts)
    pulumi.Stash(_DESTROY_GUARD_NAME, input="guard", opts=guard)
    return Composed(addresses, pulumi.Output.all(*(each.ready for each in parts)))


async def _once_secrets_exist(cluster: Cluster, plan: Plan, extras: Component) -> Component:
    """Holds the workloads back until the Secrets that a controller makes for them are there."""
    if pulumi.runtime.is_dry_run():
        for problem in [] if cluster.was_unreachable else await in_thread(wait_for_secrets, cluster, plan, 0):
            warn(f"{problem} The update will wait {_SECRET_SECONDS} s for it.")
    else:
        with plain_errors():
            refuse(f"Stack {plan.sources.name}", await in_thread(wait_for_secrets, cluster, plan, _SECRET_SECONDS))
    return extras
