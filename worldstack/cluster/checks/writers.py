"""Finding what already runs this stack's worlds: another deployment, or one of its own that no record tells of."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.api.keeper_status import has_keeper, read_status
from worldstack.cluster.api.pods import PodIndex
from worldstack.errors import WorldstackError, could_not_check, warn
from worldstack.field_paths import value_at
from worldstack.history.locations import NatsIdentity
from worldstack.history.losses import Loss
from worldstack.k8s.objects.common import INSTANCE_LABEL, OWNER_LABEL, Manifest, key_of
from worldstack.options.values import SecretRef
from worldstack.planning.plan import Plan

_CHART_LABEL = "cardinal.argus.gg/instance"
_DEPLOYMENTS = ("apps/v1", "Deployment")
_LOCATES_A_WORLD = re.compile(r"NATS_URL|CARDINAL_(ORG|PROJECT|SNAPSHOT_STORAGE_\w+|S3_\w+)")


def nats_identity(
    cluster: Cluster, namespace: str, url: str | SecretRef, credentials: SecretRef | None
) -> NatsIdentity:
    def read(value: str | SecretRef) -> str | None:
        if isinstance(value, str):
            return value
        with suppress(ApiError):
            data = (cluster.read(f"/api/v1/namespaces/{namespace}/secrets/{value.name}") or {}).get("data", {})
            return base64.b64decode(data.get(value.key, "")).decode(errors="replace") or None
        return None

    return NatsIdentity.of(read(url), namespace, read(credentials or ""))


def second_writers(cluster: Cluster, plan: Plan, ours: NatsIdentity) -> Iterator[str]:
    """A problem for each other stack, or release of the official chart, that would save over our worlds."""
    world, snapshots = plan.world, plan.game.snapshots
    running = {(world.project, each.id) for each in world.instances if each.id not in plan.game.stopped}
    identify = cache(lambda *place: nats_identity(cluster, *place))
    pods_in = cache(lambda namespace: PodIndex(cluster.find("v1", "Pod", namespace)))
    rivals: dict[str, list[str]] = {}
    for workload in _other_shards(cluster, plan):
        namespace, variables = workload["metadata"]["namespace"], _variables(workload)
        address = tuple(variables.get(f"CARDINAL_{part}") for part in ("PROJECT", "SHARD_ID"))
        # A pod that is stopping has its final save still to make.
        if address not in running or not (workload["spec"]["replicas"] or pods_in(namespace).of(workload)):
            continue
        # The newest engine leaves the organization out of its snapshot's name, and ours may be that one, or become it.
        is_same = variables.get("CARDINAL_ORG") in (None, world.organization)
        layouts = {"project"} if is_same else {_layout(cluster, pod) for pod in pods_in(namespace).of(workload)}
        if layouts == {"organization"}:
            continue
        rival = f"{workload['metadata']['labels'].get(OWNER_LABEL, 'the official chart')} in namespace {namespace}"
        theirs = identify(namespace, variables.get("NATS_URL") or "nats://nats:4222", _credentials(workload))
        s3 = (variables.get("CARDINAL_S3_BUCKET"), variables.get("CARDINAL_S3_ENDPOINT"))
        same_server = bool(ours.servers & theirs.servers)
        logins = {ours.login, theirs.login}
        if (same_server and (len(logins) == 1 or None in logins)) or (
            snapshots.storage == "s3" and s3 == (snapshots.bucket, snapshots.endpoint)
        ):
            if "project" in layouts:
                rivals.setdefault(rival, []).append(str(address[-1]))
            else:
                could_not_check(f"where {rival} saves. On the newest engine, that is over this game's worlds.")
        elif same_server or not (plan.helpers.nats or (ours.servers and theirs.servers)):
            warn(f"{rival} runs this game, perhaps on the same NATS. Unless the two use different accounts, stop it.")
    for rival, instances in rivals.items():
        yield (
            f"{', '.join(sorted(instances)[:10])}: already run by {rival}, with the same storage. "
            "Two writers overwrite each other. Stop that one first, or give this stack its own NATS: "
            "pins: {nats: provision}."
        )


def _layout(cluster: Cluster, pod: Manifest) -> str | None:
    try:
        return read_status(cluster, pod).layout if has_keeper(pod["spec"]) else None
    except WorldstackError as error:
        could_not_check(f"where pod {pod['metadata']['name']} saves its world: {error}")
        return None


def unrecorded_losses(cluster: Cluster, plan: Plan) -> Iterator[Loss]:
    """For a stack with no record, as after its state was lost. It is new only if the cluster agrees."""

    def place(each: Manifest) -> tuple[object, ...]:
        variables = _variables(each) if each["kind"] == "Deployment" else {}
        located = {name: value for name, value in variables.items() if _LOCATES_A_WORLD.fullmatch(name)}
        return key_of(each), each["metadata"].get("namespace"), located

    owned, planned = f"{OWNER_LABEL}={plan.owner}", {key_of(each): each for each in plan.objects}
    live = _find(cluster, plan, *_DEPLOYMENTS, f"{INSTANCE_LABEL},{owned}")
    live += _find(cluster, plan, "v1", "PersistentVolumeClaim", owned)
    if names := sorted(
        each["metadata"]["labels"].get(INSTANCE_LABEL, each["metadata"]["name"])
        for each in live
        if "deletionTimestamp" not in each["metadata"]
        and (key_of(each) not in planned or place(planned[key_of(each)]) != place(each))
    ):
        what = f"The stack's record is missing, and this would remove or move the data of {', '.join(names)}."
        yield Loss(f"{what} To write the record again, deploy once with the config that runs now.", names)


def running_instances(cluster: Cluster, namespace: str, owner: str) -> set[str]:
    """This stack's instances that can have players now."""
    found = cluster.find("apps/v1", "Deployment", namespace, f"{INSTANCE_LABEL},{OWNER_LABEL}={owner}")
    return {each["metadata"]["labels"][INSTANCE_LABEL] for each in found if each["status"].get("availableReplicas")}


def _variables(workload: Manifest) -> dict[str, str | SecretRef]:
    variables: dict[str, str | SecretRef] = {}
    for each in workload["spec"]["template"]["spec"]["containers"][0].get("env", []):
        ref = each.get("valueFrom", {}).get("secretKeyRef")
        variables[each["name"]] = SecretRef(name=ref["name"], key=ref["key"]) if ref else each.get("value", "")
    return variables


def _credentials(workload: Manifest) -> SecretRef | None:
    source = value_at(workload, ("spec", "template", "spec", "volumes", "nats-user", "secret"))
    return SecretRef(name=source["secretName"], key=source["items"][0]["key"]) if source else None


def _other_shards(cluster: Cluster, plan: Plan) -> list[Manifest]:
    found = [each for label in (INSTANCE_LABEL, _CHART_LABEL) for each in _find(cluster, plan, *_DEPLOYMENTS, label)]
    ours = (plan.owner, plan.namespace)
    return [
        each for each in found if (each["metadata"]["labels"].get(OWNER_LABEL), each["metadata"]["namespace"]) != ours
    ]


def _find(cluster: Cluster, plan: Plan, api_version: str, kind: str, selector: str) -> list[Manifest]:
    try:
        return cluster.find(api_version, kind, None, selector)
    except ApiError as error:
        could_not_check(f"other namespaces for this game's worlds: {error}")
        return cluster.find(api_version, kind, plan.namespace, selector)
