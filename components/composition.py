"""A plan, as components."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pulumi

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.checks.secrets import wait_for_secrets
from worldstack.cluster.rollout.password_rotation import admit_login, end_old_logins
from worldstack.cluster.rollout.recovery import require_backups
from worldstack.components.component import Component, Delivery
from worldstack.components.credentials import config_db_credentials, helper_credentials, revision_of
from worldstack.components.inputs import then
from worldstack.components.providers import stack_provider
from worldstack.components.reporting import in_thread, plain_errors, progress
from worldstack.errors import refuse, warn
from worldstack.inputs.references import Kind
from worldstack.k8s.game.services import config_db_secret_name
from worldstack.k8s.objects.common import INSTANCE_LABEL, Manifest
from worldstack.planning.backups import backup_secret_name
from worldstack.planning.plan import Plan
from worldstack.planning.references import references_secret_name, revision_name

_Dependencies = Sequence[pulumi.Input[pulumi.Resource]]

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

    def leave_out(self, keys: Iterable[str]) -> None:
        self._left_out = frozenset(keys)

    def deliver(self, objects: Sequence[Manifest], inputs: Mapping[str, pulumi.Input[str]] | None = None) -> Self:
        for name, value in (inputs or {}).items():
            self._inputs.add(name, value)
        self._deliver(objects)
        self.register_outputs({})
        return self


def compose(
    plan: Plan,
    cluster: Cluster,
    pending: Mapping[Kind, str],
    secrets: Mapping[str, Any],
    without_instances: bool,
    lost_claims: Sequence[str],
) -> Composed:
    """`pending` are the addresses that only Pulumi knows, and `secrets` are the stack's Pulumi secrets."""
    stack = _Stack(plan, pending, without_instances)
    namespace = stack.part("Objects", "namespace", after=[]).deliver(plan.parts["namespace"])
    extras = stack.extras(secrets, after=[namespace])
    prepared = then([namespace.ready, extras.ready], lambda _: _once_prepared(cluster, plan, extras, lost_claims))

    # Shards start after their NATS, and stop before it.
    if plan.sources.is_dormant:
        game = stack.game(after=[namespace, prepared])
        helpers = stack.helpers(after=[namespace, prepared, game.ready])
    else:
        helpers = stack.helpers(after=[namespace, prepared])
        for kind, options in plan.helpers.rotated.items():
            helpers[kind].run_after(helpers[kind].ready, admit_login, options)
        needed = [helper.ready for kind, helper in helpers.items() if kind != "otel"]
        game = stack.game(after=[namespace, prepared, *needed])
        for kind, options in plan.helpers.rotated.items():
            helpers[kind].run_after(game.ready, end_old_logins, options)

    parts = [namespace, extras, game, *helpers.values()]
    if not plan.sources.request.left_out:
        guard = pulumi.ResourceOptions(protect=plan.sources.tier.protected, depends_on=parts)
        pulumi.Stash(_DESTROY_GUARD_NAME, input="guard", opts=guard)
    return Composed(stack.addresses, pulumi.Output.all(*(each.ready for each in parts)))


class _Stack:
    """Makes a component of each of the plan's parts, and gathers the addresses that they give."""

    def __init__(self, plan: Plan, pending: Mapping[Kind, str], without_instances: bool) -> None:
        context, rules = plan.sources.tier.context, plan.sources.settings
        self._plan = plan
        self._pending = pending
        self._without_instances = without_instances
        self._provider = stack_provider(context)
        client_side_provider = stack_provider(context, server_side=False) if rules.client_side else None
        self._delivery = Delivery(rules, plan.owner, client_side_provider)
        self.addresses: dict[Kind, pulumi.Input[str]] = {}
        for kind, reference in plan.references.items():
            if address := pending.get(kind, reference.address):
                self.addresses[kind] = address

    def part(self, kind: str, name: str, after: _Dependencies, wait: bool = True) -> _Part:
        options = pulumi.ResourceOptions(providers=[self._provider], depends_on=after)
        delivery = self._delivery if wait else replace(self._delivery, timeout=None)
        return _Part(name, delivery, options, kind)

    def extras(self, secrets: Mapping[str, Any], after: _Dependencies) -> _Part:
        plan = self._plan
        extras = self.part("Objects", "extras", after, wait=False)
        addresses = {str(kind): address for kind, address in self._pending.items()}
        extras.add_secret(references_secret_name(plan.world), addresses)
        if plan.game.backups:
            variables = {name: str(secrets[key]) for name, key in plan.sources.settings.backups.pulumi_secrets.items()}
            extras.add_secret(backup_secret_name(plan.world), variables)
        return extras.deliver(plan.parts["extras"])

    def helpers(self, after: _Dependencies) -> dict[Kind, _Part]:
        plan = self._plan
        helpers = {}
        for kind, component in _HELPER_COMPONENTS.items():
            options = getattr(plan.helpers, kind)
            if not options:
                continue
            helper = self.part(component, options.name, after)
            if kind == "otel":
                self.addresses[kind] = options.endpoint
            else:
                values = helper_credentials(options.name, helper, options, plan.namespace)
                helper.add_secret(options.name, values)
                self.addresses[kind] = values["url" if kind == "nats" else "uri"]
            helpers[kind] = helper.deliver(plan.parts[kind])
        return helpers

    def game(self, after: _Dependencies) -> _Part:
        plan = self._plan
        game = self.part("Game", "game", after)
        if plan.world.config_db:
            values = config_db_credentials("game", game, plan.world, plan.namespace)
            game.add_secret(config_db_secret_name(plan.world), values)
            if "db" not in plan.references:
                self.addresses["db"] = values["uri"]
        if left_out := plan.sources.request.left_out:
            game.leave_out(left_out.keys)
        objects = plan.parts["game"]
        if self._without_instances:
            objects = [each for each in objects if INSTANCE_LABEL not in each["metadata"]["labels"]]
        revisions = {revision_name(kind): revision_of(address) for kind, address in self._pending.items()}
        return game.deliver(objects, revisions)


async def _once_prepared(cluster: Cluster, plan: Plan, extras: Component, lost_claims: Sequence[str]) -> Component:
    """Holds the rest back until the Secrets that a controller makes are there, and each lost volume has a backup."""
    if not pulumi.runtime.is_dry_run():
        problems = await in_thread(wait_for_secrets, cluster, plan, _SECRET_SECONDS)
        with plain_errors():
            refuse(f"Stack {plan.sources.name}", problems)
        await in_thread(require_backups, cluster, plan, lost_claims, progress())
    elif not cluster.was_unreachable:
        for problem in await in_thread(wait_for_secrets, cluster, plan, 0):
            warn(f"{problem} The update will wait {_SECRET_SECONDS} s for it.")
    return extras
