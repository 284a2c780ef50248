"""The gate: a stock HAProxy between the router and the shards, which holds a request while its world is away."""

from functools import cache
from pathlib import Path
from string import Template

from worldstack.k8s.game.routing import SHARD_PORT, api_service, gate_routes, routed_apis
from worldstack.k8s.helpers.common import helper_service
from worldstack.k8s.keeper.pods import add_code, add_identity, code_name, keeper_container
from worldstack.k8s.monitoring.manifests import METRICS_PORTS, scrape_annotations
from worldstack.k8s.objects.common import HELPER_LABEL, PROJECT_LABEL, Manifest, config_map, metadata
from worldstack.k8s.objects.pods import (
    container,
    disposable,
    disruption_budget,
    field_variable,
    leaving_lost_nodes,
    pod_template,
    revisions,
    spread_over_nodes,
)
from worldstack.k8s.objects.workloads import ROLLING, Identity, Volumes, engine_variables, game_labels, instance_name
from worldstack.keeper.formats.paths import GATE_CLOSED, GATE_MAP, GATE_SERVICES, GATE_SETTINGS, GATE_SOCKET, SCRATCH
from worldstack.names import digest, dns_label
from worldstack.options.game import ManifestOptions
from worldstack.options.routing import Routing
from worldstack.world import World

GATE_COMPONENT, CONTROL_CONTAINER = "gate", "control"
HEALTH_PORT = 8081
"""Only tells whether the gate is ready, closed or busy."""

_RESOURCES = {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}}
_CONNECT_HEADERS = (
    *("content-type", "authorization", "x-email", "x-user-agent", "x-grpc-web", "grpc-timeout"),
    *(f"connect-{name}" for name in ("protocol-version", "timeout-ms", "accept-encoding", "content-encoding")),
)
_NAMED_BY_ADDRESS = {"worldstack.dev/named-by": "address"}
"""A gate of 0.2.0 answers keepers under another name, so it would seem never to answer if DNS listed it."""
_ROUTER_SECONDS = 5
"""How long a router may go on using a pod that is stopping. Traefik's default is 2."""
_FINISH = f"sleep {_ROUTER_SECONDS}; while wget -qO- http://127.0.0.1:{HEALTH_PORT}/busy 2>&1; do sleep 0.2; done"


def gate_name(world: World) -> str:
    return dns_label(f"{world.project}-gate")


def gate_pods_name(world: World) -> str:
    return dns_label(f"{world.project}-gate-pods")


def closed_name(world: World) -> str:
    """Of the ConfigMap that `worldstack close` makes. No stack declares it, so no deploy opens the game."""
    return dns_label(f"{world.project}-gate-closed")


def gate_manifests(world: World, options: ManifestOptions) -> list[Manifest]:
    if not options.has_gate:
        return []
    assert options.routing
    selector = {PROJECT_LABEL: world.project, HELPER_LABEL: (name := gate_name(world))}
    labels = options.pods.labels | game_labels(world, GATE_COMPONENT, GATE_COMPONENT) | selector
    identity, files = Identity(name, options.namespace, selector, labels), _files(world, options.routing, options)
    # The settings are named by their content, as they restart the gate. The list of instances does not.
    settings, services = (dns_label(f"{name}-{suffix}") for suffix in (digest(str(files)), "services"))
    contents = {settings: files, services: {each.id: instance_name(world, each.id) for each in world.instances}}
    is_needed = any(each.id not in options.stopped for each in world.instances)
    workload = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": identity.metadata(options.pods.annotations),
        "spec": {
            "replicas": (options.gate.replicas or 1) * is_needed,
            "strategy": ROLLING,
            "revisionHistoryLimit": 2,
            "selector": {"matchLabels": dict(selector)},
            "template": _pod(world, identity, settings, services, options),
        },
    }
    return [
        *(config_map(metadata(each, options.namespace, labels), data) for each, data in contents.items()),
        workload,
        *([disruption_budget(name, options.namespace, selector, 1)] if (options.gate.replicas or 1) > 1 else []),
        api_service(identity, options.routing),
        _pods_service(world, identity),
        *gate_routes(world, identity, options),
    ]


def _pods_service(world: World, identity: Identity) -> Manifest:
    """Lists each gate in DNS, so that a keeper knows of one that has never reached NATS."""
    selector = identity.selector | _NAMED_BY_ADDRESS
    name, ports = gate_pods_name(world), {"api": SHARD_PORT}
    return helper_service(identity, ports, name, clusterIP="None", publishNotReadyAddresses=True, selector=selector)


def _pod(world: World, identity: Identity, settings: str, services: str, options: ManifestOptions) -> Manifest:
    shared = Volumes().add("scratch", SCRATCH, emptyDir={}).add("settings", GATE_SETTINGS, configMap={"name": settings})
    own = add_identity(add_code(Volumes(), code_name(world))).add_nats_files(options)
    own.add("services", GATE_SERVICES, configMap={"name": services})
    own.add("closed", GATE_CLOSED, configMap={"name": closed_name(world), "optional": True})
    variables = engine_variables(world, GATE_COMPONENT, options)
    variables["WORLDSTACK_HOLD_SECONDS"] = str(options.gate.hold_seconds)
    control = keeper_container(
        CONTROL_CONTAINER,
        options.snapshots.keeper_image,
        ["gate"],
        variables,
        restartPolicy="Always",
        ports=METRICS_PORTS,
        volumeMounts=[*shared.mounts, *own.mounts],
    )
    proxy = container(
        "proxy",
        options.gate.image,
        command=["haproxy", "-db", "-f", f"{GATE_SETTINGS}/haproxy.cfg"],
        env=[field_variable("POD_IP", "status.podIP")],
        ports=[{"name": "api", "containerPort": SHARD_PORT}],
        resources=options.gate.resources.over(_RESOURCES),
        volumeMounts=shared.mounts,
        readinessProbe={"httpGet": {"port": HEALTH_PORT}, "periodSeconds": 1},
        lifecycle={"preStop": {"exec": {"command": ["sh", "-c", _FINISH]}}},
    )
    return pod_template(
        leaving_lost_nodes(options.pods),
        identity.labels | _NAMED_BY_ADDRESS,
        [proxy],
        annotations=disposable(shared.volumes) | scrape_annotations(options) | revisions(variables),
        initContainers=[control],
        terminationGracePeriodSeconds=_ROUTER_SECONDS + options.gate.hold_seconds + 10,
        topologySpreadConstraints=spread_over_nodes(identity.selector),
        volumes=[*shared.volumes, *own.volumes],
    )


def _files(world: World, routing: Routing, options: ManifestOptions) -> dict[str, str]:
    values = {
        "folder": GATE_SETTINGS,
        "socket": GATE_SOCKET,
        "map": GATE_MAP,
        "port": SHARD_PORT,
        "health_port": HEALTH_PORT,
        "services": " ".join(api.lstrip("/") for api in routed_apis(options)),
        "find_instance": "\n".join(
            f"  http-request set-var(txn.instance) {each}" for each in _instance_rules(world, routing, options)
        ),
        "cors": "\n".join(f"  {rule}" for rule in _cors_rules(routing)),
        "requests": options.gate.hold_requests,
        "seconds": options.gate.hold_seconds,
    }
    return {name: _template(name).substitute(values) for name in ("haproxy.cfg", "hold.lua")} | {"worlds.map": "\n"}


def _instance_rules(world: World, routing: Routing, options: ManifestOptions) -> list[str]:
    if not routing.has_host_per_instance:
        # Traefik keeps the path in this header when an instance's own route strips it.
        return ["path,field(-3,/)", "req.fhdr(x-replaced-path),field(-3,/) if { path_beg /worldengine. }"]
    host = str(routing.host_for(organization=world.organization, project=world.project, region=options.region))
    before, _, after = host.partition("{instance}")
    return [f"'req.hdr(host),field(1,:),lower,regsub(^{before},),regsub({after.replace('{instance}', '.*')}$,)'"]


def _cors_rules(routing: Routing) -> list[str]:
    """Also on the gate's own refusals, or a browser would hide `unavailable` from the page."""
    if not routing.cors:
        return []
    headers = ",".join(dict.fromkeys([*_CONNECT_HEADERS, *routing.cors.headers]))
    patterns = (each.replace(".", "[.]").replace("*[.]", "[a-z0-9.-]+[.]") for each in routing.cors.origins)
    granted = {
        "allow-origin": "%[var(txn.origin)]",
        "allow-methods": "GET,POST",
        "allow-headers": headers,
        "expose-headers": "grpc-status,grpc-message,grpc-status-details-bin,connect-content-encoding",
        "max-age": "7200",
    }
    return [
        *(
            f"http-request set-var(txn.origin) req.fhdr(origin) if {{ req.fhdr(origin) -m reg '^{pattern}$' }}"
            for pattern in (".+" if each == "*" else each for each in patterns)
        ),
        "http-request return status 204 if METH_OPTIONS",
        "http-after-response add-header vary origin",
        *(
            f"http-after-response set-header access-control-{name} {value} if {{ var(txn.origin) -m found }}"
            for name, value in granted.items()
        ),
    ]


@cache
def _template(name: str) -> Template:
    return Template((Path(__file__).with_name("gate_files") / name).read_text(encoding="utf-8"))
