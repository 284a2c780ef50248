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
    host = urlsplit(address if "://" in address else f"//{address}").hostname or "" if address else ""
    reasons = {
        str(policy.refusal): policy.refusal,
        "the two run one game, and their snapshots would overwrite each other in a shared NATS account": (
            kind == "nats" and lender.world["project"] == plan.world.project
        ),
        "it is protected and this stack is not, so a test could change its data": (
            kind != "otel" and lender.protected and not plan.sources.tier.protected
        ),
        "it runs in another cluster": (policy.in_cluster or host.endswith((".svc", ".cluster.local")))
        and not same_cluster,
        f'its NetworkPolicies shut out "{plan.namespace}". Add that to its network_policies.borrowers.namespaces': (
            policy.callers and plan.namespace != lender.namespace and not policy.callers.admits(plan.namespace)
        ),
        f'its host "{host}" is a short name, which resolves only in namespace {lender.namespace}': (
            host.replace("-", "").isalnum() and plan.namespace != lender.namespace
        ),
    }
    return next(filter(reasons.get, reasons), None)
