"""Whether a `{stack: ...}` pin can really connect."""

from urllib.parse import urlsplit

from worldstack.history.record import Record
from worldstack.inputs.references import Kind
from worldstack.planning.plan import Plan


def stack_pin_error(
    plan: Plan, kind: Kind, lender: Record | None, address: str | None, same_cluster: bool
) -> str | None:
    """The reason that this stack cannot use the lender's address, if there is one."""
    if lender is None:
        return "it has never been deployed with success"
    policy = lender.loans[kind]
    if policy.refusal:
        return policy.refusal
    if kind == "nats" and lender.world["project"] == plan.world.project:
        return "the two run one game, and their snapshots would overwrite each other in a shared NATS account"
    if kind != "otel" and lender.protected and not plan.sources.tier.protected:
        return "it is protected and this stack is not, so a test could change its data"

    host = _host_of(address or "")
    is_in_cluster = policy.in_cluster or host.endswith((".svc", ".cluster.local"))
    if is_in_cluster and not same_cluster:
        return "it runs in another cluster"
    if plan.namespace == lender.namespace:
        return None
    if policy.callers and not policy.callers.admits(plan.namespace):
        return f'its NetworkPolicies shut out "{plan.namespace}". Add that to its network_policies.borrowers.namespaces'
    if host.replace("-", "").isalnum():
        return f'its host "{host}" is a short name, which resolves only in namespace {lender.namespace}'
    return None


def _host_of(address: str) -> str:
    url = address if "://" in address else f"//{address}"
    return urlsplit(url).hostname or ""
