"""Finding another deployment that already runs one of this stack's worlds."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

from worldstack.cluster.client import ApiError, Cluster
from worldstack.config.homes import nats_servers, nats_user
from worldstack.config.plan import Plan
from worldstack.errors import warn
from worldstack.k8s.objects import INSTANCE_LABEL, OWNER_LABEL, Manifest
from worldstack.k8s.values import SecretRef

_CHART_LABEL = "cardinal.argus.gg/instance"


def read_value(cluster: Cluster, namespace: str, value: str | SecretRef) -> str | None:
    """None if it is in a Secret that we cannot read."""
    if isinstance(value, str):
        return value
    with suppress(ApiError):
        data = (cluster.read(f"/api/v1/namespaces/{namespace}/secrets/{value.name}") or {}).get("data", {})
        return base64.b64decode(data.get(value.key, "")).decode(errors="replace") or None
    return None


def _variables(workload: Manifest) -> dict[str, str | SecretRef]:
    variables: dict[str, str | SecretRef] = {}
    for each in workload["spec"]["template"]["spec"]["containers"][0].get("env", []):
        ref = each.get("valueFrom", {}).get("secretKeyRef")
        variables[each["name"]] = SecretRef(name=ref["name"], key=ref["key"]) if ref else each.get("value", "")
    return variables


def second_writers(cluster: Cluster, plan: Plan, nats_url: str | None) -> Iterator[str]:
    """A problem for each other stack, or release of the official chart, that would save over our worlds."""
    world, snapshots, read = plan.world, plan.game.snapshots, cache(partial(read_value, cluster))
    ours = {instance.id for instance in world.instances} - set(plan.game.stopped)
    rivals: dict[str, list[str]] = {}
    for workload in _running_shards(cluster, plan):
        namespace, variables = workload["metadata"]["namespace"], _variables(workload)
        game = (variables.get("CARDINAL_ORG"), variables.get("CARDINAL_PROJECT"))
        if game != (world.organization, world.project) or variables.get("CARDINAL_SHARD_ID") not in ours:
            continue
        rival = f"{workload['metadata']['labels'].get(OWNER_LABEL, 'the official chart')} in namespace {namespace}"
        theirs = read(namespace, variables.get("NATS_URL") or "nats://nats:4222")
        s3 = (variables.get("CARDINAL_S3_BUCKET"), variables.get("CARDINAL_S3_ENDPOINT"))
        is_certain, is_possible = snapshots.storage == "s3" and s3 == (snapshots.bucket, snapshots.endpoint), True
        if theirs and nats_url:
            is_possible = bool(nats_servers(theirs, namespace) & nats_servers(nats_url, plan.namespace))
            # Different logins may belong to different accounts, which share nothing.
            has_files = plan.game.nats_credentials or variables.get("NATS_CREDENTIALS_FILE")
            is_certain |= is_possible and nats_user(nats_url) == nats_user(theirs) and not has_files
        if is_certain:
            rivals.setdefault(rival, []).append(str(variables["CARDINAL_SHARD_ID"]))
        elif is_possible and not plan.helpers.nats:
            warn(f"{rival} runs this game, perhaps on the same NATS. Unless the two use different accounts, stop it.")
    for rival, instances in rivals.items():
        yield (
            f"{', '.join(sorted(instances)[:10])}: already run by {rival}, with the same storage. "
            "Two writers overwrite each other. Stop that one first, or give this stack its own NATS: "
            "pins: {nats: provision}."
        )


def _running_shards(cluster: Cluster, plan: Plan) -> list[Manifest]:
    def find(namespace: str | None) -> list[Manifest]:
        return [
            each
            for label in (INSTANCE_LABEL, _CHART_LABEL)
            for each in cluster.find("apps/v1", "Deployment", namespace, label)
        ]

    try:
        found = find(None)
    except ApiError as error:
        warn(f"Could not check other namespaces for a second writer: {error}")
        found = find(plan.namespace)
    return [
        each
        for each in found
        if each["metadata"]["labels"].get(OWNER_LABEL) != plan.owner
        and (each["spec"]["replicas"] or each["status"].get("replicas"))
    ]
