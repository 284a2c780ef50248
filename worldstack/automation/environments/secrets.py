"""Giving an environment the base stack's Secrets."""

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.apply.ownership import require_ours
from worldstack.cluster.checks.preflight import missing_secrets, supplies_secret
from worldstack.errors import refuse, warn
from worldstack.k8s.objects.common import Manifest, metadata
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.planning.plan import Plan


def secrets_to_copy(environment: Plan, base: Plan) -> list[Manifest]:
    """Refuses an environment that would lack one."""
    tier, policy = environment.sources.config.tier, environment.sources.tier.environments
    assert policy
    names, origin, problems, copies = policy.secrets or [], Cluster(base.sources.tier.context), [], []
    if names and base.sources.tier.protected:
        refuse(
            f"Tier {tier}", [f"environments.secrets: stack {base.sources.name} is protected, and keeps its Secrets."]
        )
    for name in names:
        if found := origin.read(f"/api/v1/namespaces/{base.namespace}/secrets/{name}"):
            content = {key: found[key] for key in ("apiVersion", "kind", "type", "data") if key in found}
            copies.append(content | {"metadata": metadata(name, environment.namespace)})
        else:
            problems.append(f'environments.secrets: namespace {base.namespace} has no Secret "{name}".')
    for name, problem in missing_secrets(Cluster(environment.sources.tier.context), environment):
        if name not in names and not supplies_secret(environment, name):
            # Without the setting, a controller may be what brings them.
            (warn if policy.secrets is None else problems.append)(f"{problem} List it in {tier}.environments.secrets.")
    refuse(f"Environment {environment.sources.name}", problems)
    return copies


def copy_secrets(cluster: Cluster, environment: Plan, copies: list[Manifest]) -> None:
    """Pulumi then takes the namespace as its own. The values stay out of its state."""
    for namespace in environment.parts["namespace"] if copies else []:
        live = cluster.get(namespace)
        require_ours(namespace, live) if live else cluster.apply(namespace, MANAGER)
    for secret in copies:
        cluster.apply(secret, f"{MANAGER}-copy")
