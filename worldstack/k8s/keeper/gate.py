"""The gate: a stock HAProxy between the router and the shards, which holds a request while its world is away."""

from collections.abc import Mapping

from worldstack.k8s.game.routing import SHARD_PORT, api_service, gate_routes
from worldstack.k8s.game.sleep import pools
from worldstack.k8s.helpers.common import helper_service
from worldstack.k8s.keeper.gate_config import HEALTH_PORT, gate_files
from worldstack.k8s.keeper.pods import add_code, add_identity, code_name, keeper_container
from worldstack.k8s.monitoring.manifests import METRICS_PORTS, scrape_annotations
from worldstack.k8s.objects.common import (
    COMPONENT_LABEL,
    HELPER_LABEL,
    NAMED_BY_CONTENT,
    PROJECT_LABEL,
    Manifest,
    config_map,
    metadata,
)
from worldstack.k8s.objects.pods import (
    container,
    disruption_budget,
    evictable_volumes,
    field_variable,
    leaving_lost_nodes,
    pod_template,
    revisions,
    spread_over_nodes,
)
from worldstack.k8s.objects.variables import engine_variables
from worldstack.k8s.objects.volumes import Volumes
from worldstack.k8s.objects.workloads import ROLLING, Identity, game_labels, instance_name
from worldstack.keeper.formats.gate import FINAL_SAVE_SECONDS, POOLS_FILE, Pool, pools_to_json
from worldstack.keeper.formats.paths import (
    GATE_BLOCKS,
    GATE_CLOSED,
    GATE_POOLS,
    GATE_SERVICES,
    GATE_SETTINGS,
    GATE_TOKEN,
    SCRATCH,
)
from worldstack.merging import merge
from worldstack.names import digest, dns_label
from worldstack.options.game import ManifestOptions
from worldstack.options.workloads import ShardOptions
from worldstack.world import World

GATE_COMPONENT = "gate"
SLEEP_COMPONENT = "sleep"
CONTROL_CONTAINER = "control"
BLOCKS_VOLUME = "blocks"

_RESOURCES = {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}}
_NAMED_BY_ADDRESS = {"worldstack.dev/named-by": "address"}
"""A gate of 0.2.0 answers keepers under another name, so it would seem never to answer if DNS listed it."""
_TOKEN = {"serviceAccountToken": {"path": "token", "expirationSeconds": 86400}}
_FINISH = f"while wget -qO- http://127.0.0.1:{HEALTH_PORT}/busy 2>&1; do sleep 0.2; done"


def gate_name(world: World) -> str:
    return dns_label(f"{world.project}-gate")


def gate_pods_name(world: World) -> str:
    return dns_label(f"{world.project}-gate-pods")


def closed_name(world: World) -> str:
    """The name of the ConfigMap that `worldstack close` makes. No stack declares it, so no deploy opens the game."""
    return dns_label(f"{world.project}-gate-closed")


def blocks_name(world: World) -> str:
    """The name of the ConfigMap that `worldstack block` makes. No stack declares that one either."""
    return dns_label(f"{world.project}-gate-blocks")


def gate_manifests(world: World, settings: Mapping[str, ShardOptions], options: ManifestOptions) -> list[Manifest]:
    """`settings` are each instance's."""
    if not options.has_gate:
        return []
    assert options.routing
    name = gate_name(world)
    selector = {PROJECT_LABEL: world.project, HELPER_LABEL: name}
    labels = options.pods.labels | game_labels(world, GATE_COMPONENT, GATE_COMPONENT) | selector
    identity = Identity(name, options.namespace, selector, labels)
    files = gate_files(world, options.routing, options)
    services = {instance.id: instance_name(world, instance.id) for instance in world.instances}
    # The files are named by their content, so a change restarts the gate. A change to the list of instances does not.
    files_name = dns_label(f"{name}-{digest(str(files))}")
    services_name = dns_label(f"{name}-services")
    # By the settings, so that stopping the last sleeper does not restart the gate.
    has_own_account = any(settings[shard.id].sleep_after for shard in world.shards)
    # It is always named. If the field is only left out, the API server keeps its last value.
    account_name = name if has_own_account else _shared_account(options)
    pod = merge(
        _pod(world, identity, files_name, services_name, options), {"spec": {"serviceAccountName": account_name}}
    )
    replicas = options.gate.replicas or 1
    is_needed = any(instance.id not in options.stopped for instance in world.instances)
    workload = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": identity.metadata(options.pods.annotations),
        "spec": {
            "replicas": replicas if is_needed else 0,
            "strategy": ROLLING,
            "revisionHistoryLimit": 2,
            "selector": {"matchLabels": dict(selector)},
            "template": pod,
        },
    }
    objects = [
        *_permission_to_list_addresses(identity, options),
        config_map(metadata(files_name, options.namespace, labels, NAMED_BY_CONTENT), files),
        config_map(metadata(services_name, options.namespace, labels), services),
        *_sleep_rules(world, identity, pools(world, settings, options)),
        workload,
    ]
    if has_own_account:  # Any other pod on a shared account could scale the shards too.
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": identity.metadata()}
        objects.insert(0, account | {"automountServiceAccountToken": False})
    if replicas > 1:
        objects.append(disruption_budget(name, options.namespace, selector, max_unavailable=1))
    return [
        *objects,
        api_service(identity, options.routing),
        _pods_service(world, identity),
        *gate_routes(world, identity, options),
    ]


def _shared_account(options: ManifestOptions) -> str:
    return options.pods.service_account or "default"


def _pools_name(world: World) -> str:
    return dns_label(f"{world.project}-gate-pools")


def _permission_to_list_addresses(identity: Identity, options: ManifestOptions) -> list[Manifest]:
    """A gate runs under the pods' account, which may bring their pull secrets, unless it needs one of its own.

    Both are named, so a running gate keeps its permission when that changes. Only its control container has a token.
    """
    rule = {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]}
    return _role(identity.metadata(), rule, [_shared_account(options), identity.name])


def _sleep_rules(world: World, identity: Identity, its_pools: list[Pool]) -> list[Manifest]:
    """Which instances may sleep, and the permission to scale those."""
    meta = metadata(_pools_name(world), identity.namespace, identity.labels | {COMPONENT_LABEL: SLEEP_COMPONENT})
    objects = [config_map(meta, {POOLS_FILE: pools_to_json(its_pools)})]
    scaled = [deployment for pool in its_pools for deployment in pool.sleepers.values()]
    if scaled:  # A rule with no names would be for all.
        scales = {"apiGroups": ["apps"], "resources": ["deployments/scale"], "resourceNames": scaled}
        objects += _role(meta, scales | {"verbs": ["get", "patch"]}, [identity.name])
    return objects


def _role(meta: Manifest, rule: Manifest, accounts: list[str]) -> list[Manifest]:
    group = "rbac.authorization.k8s.io"
    return [
        {"apiVersion": f"{group}/v1", "kind": "Role", "metadata": meta, "rules": [rule]},
        {
            "apiVersion": f"{group}/v1",
            "kind": "RoleBinding",
            "metadata": meta,
            "roleRef": {"apiGroup": group, "kind": "Role", "name": meta["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": each, "namespace": meta["namespace"]} for each in accounts],
        },
    ]


def _drain_seconds(options: ManifestOptions) -> int:
    """Traefik stops using a pod within 2 s. The load balancers of Google and AWS can take 40."""
    assert options.routing
    if options.gate.drain_seconds is not None:
        return options.gate.drain_seconds
    is_cloud = options.routing.gke or options.routing.kind == "ingress"
    return 60 if is_cloud else 5


def _pods_service(world: World, identity: Identity) -> Manifest:
    """Lists each gate in DNS, so that a keeper knows of one that has never reached NATS."""
    return helper_service(
        identity,
        {"api": SHARD_PORT},
        gate_pods_name(world),
        clusterIP="None",
        publishNotReadyAddresses=True,
        selector=identity.selector | _NAMED_BY_ADDRESS,
    )


def _pod(world: World, identity: Identity, files_name: str, services_name: str, options: ManifestOptions) -> Manifest:
    shared = Volumes()
    shared.add("scratch", SCRATCH, emptyDir={})
    shared.add("settings", GATE_SETTINGS, configMap={"name": files_name})
    own = Volumes()
    add_code(own, code_name(world))
    add_identity(own)
    own.add_nats_files(options)
    own.add("services", GATE_SERVICES, configMap={"name": services_name})
    own.add("pools", GATE_POOLS, configMap={"name": _pools_name(world)})
    own.add("closed", GATE_CLOSED, configMap={"name": closed_name(world), "optional": True})
    own.add(BLOCKS_VOLUME, GATE_BLOCKS, configMap={"name": blocks_name(world), "optional": True})
    own.add("token", GATE_TOKEN, projected={"defaultMode": 0o440, "sources": [_TOKEN]})
    variables = engine_variables(world, GATE_COMPONENT, options)
    for setting in ("hold_seconds", "kept_commands", "kept_bytes", "kept_seconds", "wakes_a_minute"):
        variables[f"WORLDSTACK_{setting.upper()}"] = str(getattr(options.gate, setting))
    control = keeper_container(
        CONTROL_CONTAINER,
        options.snapshots.keeper_image,
        options.snapshots.resources,
        ["gate"],
        variables,
        restartPolicy="Always",
        ports=METRICS_PORTS,
        volumeMounts=[*shared.mounts, *own.mounts],
    )
    drain_seconds = _drain_seconds(options)
    proxy = container(
        "proxy",
        options.gate.image,
        command=["haproxy", "-db", "-f", f"{GATE_SETTINGS}/haproxy.cfg"],
        env=[field_variable("POD_IP", "status.podIP")],
        ports=[{"name": "api", "containerPort": SHARD_PORT}],
        resources=options.gate.resources.over(_RESOURCES),
        volumeMounts=shared.mounts,
        readinessProbe={"httpGet": {"port": HEALTH_PORT}, "periodSeconds": 1},
        lifecycle={"preStop": {"exec": {"command": ["sh", "-c", f"sleep {drain_seconds}; {_FINISH}"]}}},
    )
    return pod_template(
        leaving_lost_nodes(options.pods),
        identity.labels | _NAMED_BY_ADDRESS,
        [proxy],
        annotations=evictable_volumes(shared.volumes) | scrape_annotations(options) | revisions(variables),
        initContainers=[control],
        terminationGracePeriodSeconds=drain_seconds + options.gate.hold_seconds + FINAL_SAVE_SECONDS + 10,
        topologySpreadConstraints=spread_over_nodes(identity.selector),
        volumes=[*shared.volumes, *own.volumes],
    )
