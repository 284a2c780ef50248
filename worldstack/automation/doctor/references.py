"""Whether the Secrets and servers that the stack refers to are there."""

import re
from collections.abc import Iterator

from worldstack.automation.doctor.cluster import service_endpoints
from worldstack.automation.doctor.findings import Finding, failed, ok, unchecked
from worldstack.automation.pulumi import engine
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.checks.secrets import read_secret_keys
from worldstack.field_paths import value_at
from worldstack.history.checks.secrets import is_made_by_controller, missing_secrets
from worldstack.planning.plan import Plan


def check_references(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    missing = list(missing_secrets(plan, read_secret_keys(cluster, plan)))
    remedy = "Make it, or add an ExternalSecret to objects."
    for name, problem in missing:
        yield unchecked(problem, remedy) if is_made_by_controller(plan, name) else failed(problem, remedy)

    for kind, reference in plan.references.items():
        if reference.is_provisioned:
            yield ok(f"{kind} is provisioned")
        elif reference.pulumi_secret:
            yield ok(f"{kind} is in a Pulumi secret")
        elif secret := reference.secret:
            found = cluster.read(f"/api/v1/namespaces/{plan.namespace}/secrets/{secret.name}")
            if value_at(found, ("data", secret.key)):
                yield ok(f"{kind} is in Secret {secret.name}")
            elif all(each.name != secret.name for each in missing):  # So it is optional.
                yield unchecked(f"{kind}: there is no Secret {secret.name}, so the shards start without one")
        elif reference.stack:
            yield _check_lender(plan, kind, reference.stack)
        else:
            yield _check_address(cluster, plan, kind, str(reference.address))


def _check_lender(plan: Plan, kind: str, lender: str) -> Finding:
    outputs = engine.outputs(engine.open_stack(plan.sources.project, lender))
    detail = f"{kind} is that of stack {lender}"
    if value_at(outputs, ("addresses", kind)):
        return ok(detail)
    return failed(detail, f"Deploy {lender} with one first.")


def _check_address(cluster: Cluster, plan: Plan, kind: str, address: str) -> Finding:
    """Only the address of a Service can be judged from here: pods may reach what this machine cannot."""
    from_host_on = re.sub(r"^.*?(://([^@/]*@)?|host=)", "", address)
    host = re.split(r"[:/,?\s]", from_host_on)[0]
    name, _, namespace = re.sub(r"\.svc(\.cluster\.local)?\.?$", "", host).partition(".")
    if "." in namespace or not re.fullmatch(r"[a-z0-9-]+", name):
        detail = f"{kind} is at {address}, outside the cluster"
        return unchecked(detail, "The first deploy shows whether pods reach it.")

    namespace = namespace or plan.namespace
    endpoints = service_endpoints(cluster, namespace, name)
    if any(value_at(endpoint, ("conditions", "ready")) for endpoint in endpoints):
        return ok(f"{kind}: Service {namespace}/{name} has a ready pod")
    remedy = f"Start it, or pin another {kind}."
    if host.count(".") == 1:  # It may as well be a domain, such as example.com.
        remedy += " If that host is no Service, ignore this."
    return failed(f"{kind}: Service {namespace}/{name} is missing, or has no ready pod", remedy)
