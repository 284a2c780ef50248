"""Reading which of the Secrets that a stack needs are there."""

from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.api.waiting import wait_while
from worldstack.errors import could_not_check
from worldstack.history.checks.facts import SecretKeys
from worldstack.history.checks.secrets import missing_secrets, supplied_secrets
from worldstack.planning.plan import Plan


def read_secret_keys(cluster: Cluster, plan: Plan) -> SecretKeys:
    found: dict[str, frozenset[str] | None] = {}
    for name in supplied_secrets(plan):
        try:
            secret = cluster.read(f"/api/v1/namespaces/{plan.namespace}/secrets/{name}")
        except ApiError as error:
            could_not_check(f"that Secret {name} exists: {error}")
        else:
            found[name] = frozenset(secret.get("data", {})) if secret else None
    return found


def wait_for_secrets(cluster: Cluster, plan: Plan, seconds: float) -> list[str]:
    """The problems that remain once a controller has had time to make the Secrets."""
    missing = wait_while(lambda: list(missing_secrets(plan, read_secret_keys(cluster, plan))), seconds)
    return [each.problem for each in missing]
