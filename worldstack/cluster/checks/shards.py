"""Reading which shards run in the cluster, this stack's and others', and which NATS they use."""

import base64
from functools import cache

from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.api.keeper_status import read_status
from worldstack.cluster.api.pods import PodIndex
from worldstack.errors import WorldstackError, could_not_check
from worldstack.field_paths import value_at
from worldstack.history.checks.facts import OtherShard
from worldstack.history.checks.writers import variables_of
from worldstack.history.locations import NatsIdentity
from worldstack.k8s.objects.common import CHART_LABEL, INSTANCE_LABEL, OWNER_LABEL, Manifest, may_sleep
from worldstack.k8s.objects.workloads import has_keeper
from worldstack.options.values import SecretRef
from worldstack.planning.plan import Plan

_ENGINES_DEFAULT_NATS = "nats://nats:4222"


def nats_identity(
    cluster: Cluster, namespace: str, url: str | SecretRef, credentials: SecretRef | None
) -> NatsIdentity:
    address = url if isinstance(url, str) else _read_secret(cluster, namespace, url)
    login = _read_secret(cluster, namespace, credentials) if credentials else ""
    return NatsIdentity.of(address, namespace, login)


def _read_secret(cluster: Cluster, namespace: str, reference: SecretRef) -> str | None:
    try:
        secret = cluster.read(f"/api/v1/namespaces/{namespace}/secrets/{reference.name}")
    except ApiError:  # The checks then treat this NATS as unknown.
        return None
    encoded = value_at(secret, ("data", reference.key)) or ""
    return base64.b64decode(encoded).decode(errors="replace") or None


def other_shards(cluster: Cluster, plan: Plan) -> list[OtherShard]:
    """The running shards of other deployments that have the project and ID of an instance that this plan runs."""
    ours = {each.id for each in plan.world.instances if each.id not in plan.game.stopped}
    identify_nats = cache(lambda *place: nats_identity(cluster, *place))
    pods_in = cache(lambda namespace: PodIndex(cluster.find("v1", "Pod", namespace)))

    found = []
    for workload in _deployments_of_others(cluster, plan):
        namespace = workload["metadata"]["namespace"]
        variables = variables_of(workload)
        texts = {name: str(value) for name, value in variables.items()}
        if texts.get("CARDINAL_PROJECT") != plan.world.project or texts.get("CARDINAL_SHARD_ID") not in ours:
            continue
        # A pod that is stopping has its final save still to make.
        if not (workload["spec"]["replicas"] or may_sleep(workload) or pods_in(namespace).of(workload)):
            continue
        layouts: frozenset[str | None] = frozenset()
        if texts.get("CARDINAL_ORG") not in (None, plan.world.organization):
            layouts = frozenset(_layout(cluster, pod) for pod in pods_in(namespace).of(workload))
        shard = OtherShard(
            instance=texts["CARDINAL_SHARD_ID"],
            namespace=namespace,
            owner=workload["metadata"]["labels"].get(OWNER_LABEL),
            nats=identify_nats(namespace, variables.get("NATS_URL") or _ENGINES_DEFAULT_NATS, _credentials(workload)),
            organization=texts.get("CARDINAL_ORG"),
            bucket=texts.get("CARDINAL_S3_BUCKET"),
            endpoint=texts.get("CARDINAL_S3_ENDPOINT"),
            layouts=layouts,
        )
        found.append(shard)
    return found


def own_data(cluster: Cluster, plan: Plan) -> list[Manifest]:
    """The shards' Deployments and the claims that have this stack's owner label, in any namespace."""
    owned = f"{OWNER_LABEL}={plan.owner}"
    deployments = _find_anywhere(cluster, plan, "apps/v1", "Deployment", f"{INSTANCE_LABEL},{owned}")
    return deployments + _find_anywhere(cluster, plan, "v1", "PersistentVolumeClaim", owned)


def running_instances(cluster: Cluster, namespace: str, owner: str) -> frozenset[str]:
    """This stack's instances that can have players now."""
    deployments = cluster.find("apps/v1", "Deployment", namespace, f"{INSTANCE_LABEL},{OWNER_LABEL}={owner}")
    available = [each for each in deployments if each["status"].get("availableReplicas") or may_sleep(each)]
    return frozenset(each["metadata"]["labels"][INSTANCE_LABEL] for each in available)


def _layout(cluster: Cluster, pod: Manifest) -> str | None:
    if not has_keeper(pod["spec"]):
        return None
    try:
        return read_status(cluster, pod).layout
    except WorldstackError as error:
        could_not_check(f"where pod {pod['metadata']['name']} saves its world: {error}")
        return None


def _credentials(workload: Manifest) -> SecretRef | None:
    source = value_at(workload, ("spec", "template", "spec", "volumes", "nats-user", "secret"))
    return SecretRef(name=source["secretName"], key=source["items"][0]["key"]) if source else None


def _deployments_of_others(cluster: Cluster, plan: Plan) -> list[Manifest]:
    """The server leaves this stack's own out, since it may have a thousand."""
    ours = f"{OWNER_LABEL}={plan.owner}"
    not_ours = f"{OWNER_LABEL}!={plan.owner}"
    elsewhere = f"metadata.namespace!={plan.namespace}"
    found = _find_anywhere(cluster, plan, "apps/v1", "Deployment", f"{INSTANCE_LABEL},{not_ours}")
    found += _find_anywhere(cluster, plan, "apps/v1", "Deployment", f"{INSTANCE_LABEL},{ours}", elsewhere)
    return found + _find_anywhere(cluster, plan, "apps/v1", "Deployment", f"{CHART_LABEL},{not_ours}")


def _find_anywhere(
    cluster: Cluster, plan: Plan, api_version: str, kind: str, selector: str, fields: str | None = None
) -> list[Manifest]:
    try:
        return cluster.find(api_version, kind, None, selector, fields)
    except ApiError as error:
        could_not_check(f"other namespaces for this game's worlds: {error}", "other-writers")
        return cluster.find(api_version, kind, plan.namespace, selector, fields)
