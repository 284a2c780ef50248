"""Giving an environment the base stack's Secrets."""

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.apply.ownership import require_ours
from worldstack.cluster.checks.secrets import read_secret_keys
from worldstack.errors import refuse, warn
from worldstack.history.checks.secrets import is_made_by_controller, missing_secrets
from worldstack.k8s.objects.common import Manifest, metadata
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.planning.plan import Plan


def secrets_to_copy(environment: Plan, base: Plan) -> list[Manifest]:
    """Refuses an environment that would lack a Secret."""
    tier = environment.sources.config.tier
    policy = environment.sources.tier.environments
    assert policy
    names = policy.secrets or []
    if names and base.sources.tier.protected:
        problem = f"environments.secrets: stack {base.sources.name} is protected, and keeps its Secrets."
        refuse(f"Tier {tier}", [problem])

    problems, copies = [], []
    base_cluster = Cluster(base.sources.tier.context)
    for name in names:
        if found := base_cluster.read(f"/api/v1/namespaces/{base.namespace}/secrets/{name}"):
            content = {key: found[key] for key in ("apiVersion", "kind", "type", "data") if key in found}
            copies.append(content | {"metadata": metadata(name, environment.namespace)})
        else:
            problems.append(f'environments.secrets: namespace {base.namespace} has no Secret "{name}".')

    present = read_secret_keys(Cluster(environment.sources.tier.context), environment)
    for missing in missing_secrets(environment, present):
        if missing.name in names or is_made_by_controller(environment, missing.name):
            continue
        problem = f"{missing.problem} List it in {tier}.environments.secrets."
        if policy.secrets is None:  # Without the setting, a controller that we cannot see may bring it.
            warn(problem)
        else:
            problems.append(problem)
    refuse(f"Environment {environment.sources.name}", problems)
    return copies


def copy_secrets(cluster: Cluster, environment: Plan, copies: list[Manifest]) -> None:
    """This makes the namespace, which Pulumi then takes as its own. The values stay out of Pulumi's state."""
    if not copies:
        return
    for namespace in environment.parts["namespace"]:
        if live := cluster.get(namespace):
            require_ours(namespace, live)
        else:
            cluster.apply(namespace, MANAGER)
    for secret in copies:
        cluster.apply(secret, f"{MANAGER}-copy")
