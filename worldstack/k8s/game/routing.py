"""Public routes to a game's instances, through its gate or straight, by Ingress or by Gateway API."""

from collections.abc import Mapping

from worldstack.k8s.objects.common import PROJECT_LABEL, Manifest, metadata, present
from worldstack.k8s.objects.workloads import Identity
from worldstack.names import dns_label, sanitise
from worldstack.options.game import ManifestOptions
from worldstack.options.routing import Routing, ServiceRoute
from worldstack.world import World

SHARD_PORT = 8080

_GAME_API = "/worldengine.cardinal.v1.CardinalService"
_DEBUG_API = "/worldengine.cardinal.v1.DebugService"
_TRAEFIK = "traefik.ingress.kubernetes.io"
_MIDDLEWARES = "traefik.io/v1alpha1"
_GKE_STREAM_SECONDS = 86400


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
    return f"{scheme}://{host or 'localhost'}{f':{routing.port}' if routing.port else ''}{path}"


def service_address(
    world: World, service_id: str, route: ServiceRoute, options: ManifestOptions
) -> tuple[str | None, str]:
    """Its host, and the prefix that is taken off each request."""
    assert options.routing
    routing = options.routing.model_copy(update=present(host=route.host))
    has_own_host = route.host or routing.has_host_per_instance
    host = instance_host(world, service_id, routing, options.region)
    return host, "" if has_own_host else f"/{world.project}/{service_id}"


def service_url(world: World, service_id: str, route: ServiceRoute, options: ManifestOptions) -> str:
    assert options.routing
    return _url(options.routing, *service_address(world, service_id, route, options))


def service_routes(
    world: World, service_id: str, identity: Identity, route: ServiceRoute, options: ManifestOptions
) -> list[Manifest]:
    """Straight to the service, not through the gate."""
    routing, (host, prefix) = options.routing, service_address(world, service_id, route, options)
    assert routing
    assert route.port
    if routing.kind == "gateway":
        paths = {prefix: "/"} if prefix else {"/": None}
        policies = _gke_policies(identity, route.port) if routing.gke else []
        return [_http_route(identity, identity.name, routing, host, paths, route.port), *policies]
    # With a slash, since Traefik would take /scores for a prefix of an instance called scores-eu.
    ingress = _ingress(
        identity, identity.name, routing, host, [f"{prefix}/"], identity.name if prefix else None, route.port
    )
    stripping = {"apiVersion": _MIDDLEWARES, "kind": "Middleware", "metadata": identity.metadata()}
    return [stripping | {"spec": {"stripPrefix": {"prefixes": [prefix]}}}, ingress] if prefix else [ingress]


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
    return [_GAME_API, _DEBUG_API] if options.debug else [_GAME_API]


def _service_annotations(routing: Routing | None) -> dict[str, str]:
    if not routing:
        return {}
    # Traefik's Ingress provider ignores appProtocol.
    return (
        {f"{_TRAEFIK}/service.serversscheme": "h2c"} if routing.kind == "traefik" else {}
    ) | routing.service_annotations


def shared_routing(world: World, options: ManifestOptions) -> list[Manifest]:
    if _has_one_route(options) or not _strips_by_middleware(options.routing):
        return []
    middleware = {
        "apiVersion": _MIDDLEWARES,
        "kind": "Middleware",
        "metadata": metadata(_middleware_name(world), options.namespace, {PROJECT_LABEL: world.project}),
        # One pattern strips every instance's prefix in both forms, so a pool can grow without changing it.
        "spec": {"replacePathRegex": {"regex": r"^(?:/[^/.]+){2,3}(/worldengine\..*)$", "replacement": "$1"}},
    }
    return [middleware]


def gate_routes(world: World, gate: Identity, options: ManifestOptions) -> list[Manifest]:
    """The gate itself tells the instances apart, and lets through only the APIs that are routed."""
    routing = options.routing
    assert routing
    policies = _gke_policies(gate) if routing.gke else []
    if not _has_one_route(options):
        return policies
    host, paths = instance_host(world, "", routing, options.region), _game_prefixes(world)
    if routing.kind == "gateway":
        return [_http_route(gate, gate.name, routing, host, dict.fromkeys(paths)), *policies]
    return [_ingress(gate, gate.name, routing, host, paths)]


def instance_routes(
    world: World, instance_id: str, identity: Identity, gate: str, options: ManifestOptions
) -> list[Manifest]:
    routing = options.routing
    if not routing or _has_one_route(options):
        return []
    host, service = (
        instance_host(world, instance_id, routing, options.region),
        gate if options.has_gate else identity.name,
    )
    paths = {prefix + api: api for prefix in _prefixes(world, instance_id, routing) for api in routed_apis(options)}
    if routing.kind != "gateway":
        middleware = _middleware_name(world) if _strips_by_middleware(routing) else None
        return [_ingress(identity, service, routing, host, list(paths), middleware)]
    is_rewritten = not (options.has_gate or routing.has_host_per_instance)
    route = _http_route(identity, service, routing, host, paths if is_rewritten else dict.fromkeys(paths))
    return [route, *(_gke_policies(identity) if routing.gke else [])]


def _has_one_route(options: ManifestOptions) -> bool:
    is_wanted = options.has_gate and not options.gate.route_each_instance
    return bool(is_wanted and options.routing and not options.routing.has_host_per_instance)


def _game_prefixes(world: World) -> list[str]:
    """The paths of v0.16's clients, of later ones, and of the newest CLI, which leaves the organization as it is."""
    path = f"/{world.project}"
    return list(dict.fromkeys([f"/{sanitise(world.organization)}{path}", path, f"/{world.organization}{path}"]))


def _prefixes(world: World, instance_id: str, routing: Routing) -> list[str]:
    return [""] if routing.has_host_per_instance else [f"{each}/{instance_id}" for each in _game_prefixes(world)]


def _strips_by_middleware(routing: Routing | None) -> bool:
    return routing is not None and routing.kind == "traefik" and not routing.has_host_per_instance


def _middleware_name(world: World) -> str:
    return dns_label(f"{world.project}-strip-prefix")


def _ingress(
    identity: Identity,
    service: str,
    routing: Routing,
    host: str | None,
    paths: list[str],
    middleware: str | None = None,
    port: int = SHARD_PORT,
) -> Manifest:
    annotations = dict(routing.annotations)
    if middleware:
        key, ours = f"{_TRAEFIK}/router.middlewares", f"{identity.namespace}-{middleware}@kubernetescrd"
        annotations[key] = f"{annotations[key]},{ours}" if key in annotations else ours
    if routing.kind == "traefik" and routing.tls_secret:
        annotations.setdefault(f"{_TRAEFIK}/router.tls", "true")
    backend = {"service": {"name": service, "port": {"number": port}}}
    http = {"paths": [{"path": path, "pathType": "Prefix", "backend": backend} for path in paths]}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": identity.metadata(annotations),
        "spec": present(
            ingressClassName=routing.ingress_class,
            tls=routing.tls_secret and [{"hosts": [host], "secretName": routing.tls_secret}],
            rules=[present(host=host, http=http)],
        ),
    }


def _http_route(
    identity: Identity,
    service: str,
    routing: Routing,
    host: str | None,
    paths: Mapping[str, str | None],
    port: int = SHARD_PORT,
) -> Manifest:
    """`paths` has what replaces each prefix, if anything does."""
    assert routing.gateway

    def rule(path: str, replacement: str | None) -> Manifest:
        rewrite = {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": replacement}}
        return present(
            matches=[{"path": {"type": "PathPrefix", "value": path}}],
            filters=replacement and [{"type": "URLRewrite", "urlRewrite": rewrite}],
            backendRefs=[{"name": service, "port": port}],
            # Event streams never end. GKE rejects a route with timeouts, and takes a policy instead.
            timeouts=None if routing.gke else {"request": "0s"},
        )

    gateway = routing.gateway
    return {
        "apiVersion": "gateway.networking.k8s.io/v1",
        "kind": "HTTPRoute",
        "metadata": identity.metadata(routing.annotations),
        "spec": present(
            parentRefs=[present(name=gateway.name, namespace=gateway.namespace, sectionName=gateway.listener)],
            hostnames=host and [host],
            # A rule that replaces a prefix may have only one match.
            rules=[rule(*each) for each in paths.items()],
        ),
    }


def _gke_policies(identity: Identity, port: int = SHARD_PORT) -> list[Manifest]:
    """GKE would probe `GET /`, which a shard answers with 404, and would cut every stream after 30 s."""
    defaults = {
        "HealthCheckPolicy": {"config": {"type": "TCP", "tcpHealthCheck": {"port": port}}},
        "GCPBackendPolicy": {"timeoutSec": _GKE_STREAM_SECONDS},
    }
    return [
        {
            "apiVersion": "networking.gke.io/v1",
            "kind": kind,
            "metadata": identity.metadata(),
            "spec": {"default": default, "targetRef": {"group": "", "kind": "Service", "name": identity.name}},
        }
        for kind, default in defaults.items()
    ]
