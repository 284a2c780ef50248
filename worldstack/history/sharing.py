"""On what terms a stack lends its NATS, database or collector to another stack that pins it."""

from pydantic import BaseModel

from worldstack.inputs.references import Kind
from worldstack.options.network import Callers
from worldstack.planning.plan import Plan


class SharingPolicy(BaseModel):
    refusal: str | None = None
    """Why no other stack can use it."""
    in_cluster: bool = False
    """Whether only stacks in the same cluster can reach it."""
    callers: Callers | None = None
    """Who its NetworkPolicies let in, if it has any."""


def sharing_policy(plan: Plan, kind: Kind) -> SharingPolicy:
    reference = plan.references.get(kind)
    policies = plan.sources.settings.network_policies
    if reference is None and kind == "db" and plan.world.config_db:
        return SharingPolicy(in_cluster=True, callers=Callers() if policies else None)
    if reference is None:
        return SharingPolicy(refusal="it has none")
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
    if reference.is_provisioned:
        return SharingPolicy(in_cluster=True, callers=policies.borrowers if policies else None)
    return SharingPolicy()
