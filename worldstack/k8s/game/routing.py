"""Public routes to a game's instances, through its gate or straight, by Ingress or by Gateway API."""

from typing import NamedTuple

from worldstack.k8s.game.route_objects import TRAEFIK, Backend, gke_policies, http_route, ingress, traefik_middleware
from worldstack.k8s.objects.common import PROJECT_LABEL, Manifest, metadata, present
from worldstack.k8s.objects.workloads import Identity
from worldstack.keeper.formats.debug import DEBUG_SERVICE
from worldstack.names import dns_label, sanitise
from worldstack.options.game import ManifestOptions
from worldstack.options.routing import Routing, ServiceRoute
from worldstack.world import World

SHARD_PORT = 8080

_GAME_API = "/worldengine.cardinal.v1.CardinalService"


class ServiceAddress(NamedTuple):
    host: str | None
    prefix: str
    """It is taken off each request."""


def instance_host(world: World, instance_id: str, routing: Routing, region: str) -> str | None:
    return routing.host_for(organization=world.organization, project=world.project, instance=instance_id, region=region)


def instance_url(world: World, instance_id: str, service_name: str, options: ManifestOptions) -> str:
    """What a client puts before `/worldengine.cardinal.v1.CardinalService/...`. Without routing, it is in-cluster."""
    routing = options.routing
    if not routing:
        return f"http://{service_name}.{options.namespace}.svc:{SHARD_PORT}"
    host = instance_host(world, instance_id, routing, options.region)
    return _url(routing, host, _prefixes(world, instance_id, routing)[0])


def _url(routing: Routing, host: str | None, path: str) -> str:
    scheme = "https" if routing.tls or routing.tls_secret else "http"
    port = f":{routing.port}" if routing.port else ""
    return f"{scheme}://{host or 'localhost'}{port}{path}"


def service_address(world: World, service_id: str, route: ServiceRoute, options: ManifestOptions) -> ServiceAddress:
    assert options.routing
    routing = options.routing.model_copy(update=present(host=route.host))
    has_own_host = route.host or routing.has_host_per_instance
    host = instance_host(world, service_id, routing, options.region)
    return ServiceAddress(host, "" if has_own_host else f"/{world.project}/{service_id}")


def service_url(world: World, service_id: str, route: ServiceRoute, options: ManifestOptions) -> str:
    assert options.routing
    return _url(options.routing, *service_address(world, service_id, route, options))


def service_routes(
    world: World, service_id: str, identity: Identity, route: ServiceRoute, options: ManifestOptions
) -> list[Manifest]:
    """These lead straight to the service, not through the gate."""
    routing = options.routing
    assert routing
    assert route.port
    host, prefix = service_address(world, service_id, route, options)
    backend = Backend(identity.name, route.port)
    if routing.kind == "gateway":
        paths = {prefix: "/"} if prefix else {"/": None}
        return [http_route(identity, backend, routing, host, paths), *gke_policies(identity, route.port, routing)]
    if not prefix:
        return [ingress(identity, backend, routing, host, ["/"])]
    return [
        traefik_middleware(identity.metadata(), {"stripPrefix": {"prefixes": [prefix]}}),
        # With a slash, since Traefik would take /scores for a prefix of an instance called scores-eu.
        ingress(identity, backend, routing, host, [f"{prefix}/"], middleware=identity.name),
    ]


def api_service(identity: Identity, routing: Routing | None) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": identity.metadata(_service_annotations(routing)),
        "spec": {
            "selector": dict(identity.selector),
            # Without appProtocol, gateways speak HTTP/1.1 to the shard and streams break.
            "ports": [
                {"name": "api", "port": SHARD_PORT, "targetPort": SHARD_PORT, "appProtocol": "kubernetes.io/h2c"}
            ],
        },
    }


def routed_apis(options: ManifestOptions) -> list[str]:
    """By API, not by instance: a game whose own code turns debug on must not expose it."""
    return [_GAME_API, DEBUG_SERVICE] if options.debug else [_GAME_API]


def _service_annotations(routing: Routing | None) -> dict[str, str]:
    if not routing:
        return {}
    if routing.kind == "traefik":  # Its Ingress provider ignores appProtocol.
        return {f"{TRAEFIK}/service.serversscheme": "h2c"} | routing.service_annotations
    return routing.service_annotations


def shared_routing(world: World, options: ManifestOptions) -> list[Manifest]:
    if _has_one_route(options) or not _strips_by_middleware(options.routing):
        return []
    meta = metadata(_middleware_name(world), options.namespace, {PROJECT_LABEL: world.project})
    # One pattern strips every instance's prefix in both forms, so a pool can grow without changing it.
    spec = {"replacePathRegex": {"regex": r"^(?:/[^/.]+){2,3}(/worldengine\..*)$", "replacement": "$1"}}
    return [traefik_middleware(meta, spec)]


def gate_routes(world: World, gate: Identity, options: ManifestOptions) -> list[Manifest]:
    """The gate itself tells the instances apart, and lets through only the APIs that are routed."""
    routing = options.routing
    assert routing
    policies = gke_policies(gate, SHARD_PORT, routing)
    if not _has_one_route(options):
        return policies
    host = instance_host(world, "", routing, options.region)
    backend = Backend(gate.name, SHARD_PORT)
    paths = _game_prefixes(world)
    if routing.kind == "gateway":
        return [http_route(gate, backend, routing, host, dict.fromkeys(paths)), *policies]
    return [ingress(gate, backend, routing, host, paths)]


def instance_routes(
    world: World, instance_id: str, identity: Identity, gate: str, options: ManifestOptions
) -> list[Manifest]:
    routing = options.routing
    if not routing or _has_one_route(options):
        return []
    host = instance_host(world, instance_id, routing, options.region)
    backend = Backend(gate if options.has_gate else identity.name, SHARD_PORT)
    api_by_path = {}
    for prefix in _prefixes(world, instance_id, routing):
        for api in routed_apis(options):
            api_by_path[prefix + api] = api
    if routing.kind != "gateway":
        middleware = _middleware_name(world) if _strips_by_middleware(routing) else None
        return [ingress(identity, backend, routing, host, list(api_by_path), middleware)]
    is_rewritten = not (options.has_gate or routing.has_host_per_instance)
    route = http_route(identity, backend, routing, host, api_by_path if is_rewritten else dict.fromkeys(api_by_path))
    return [route, *gke_policies(identity, SHARD_PORT, routing)]


def _has_one_route(options: ManifestOptions) -> bool:
    """Whether a single route to the gate serves all instances."""
    if not (options.routing and options.has_gate):
        return False
    return not (options.gate.route_each_instance or options.routing.has_host_per_instance)


def _game_prefixes(world: World) -> list[str]:
    """The paths of v0.16's clients, of later ones, and of the newest CLI, which leaves the organization as it is."""
    path = f"/{world.project}"
    return list(dict.fromkeys([f"/{sanitise(world.organization)}{path}", path, f"/{world.organization}{path}"]))


def _prefixes(world: World, instance_id: str, routing: Routing) -> list[str]:
    if routing.has_host_per_instance:
        return [""]
    return [f"{prefix}/{instance_id}" for prefix in _game_prefixes(world)]


def _strips_by_middleware(routing: Routing | None) -> bool:
    return routing is not None and routing.kind == "traefik" and not routing.has_host_per_instance


def _middleware_name(world: World) -> str:
    return dns_label(f"{world.project}-strip-prefix")
