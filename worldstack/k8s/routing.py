"""Public routes to a shard instance, by Ingress or by Gateway API."""

from worldstack.k8s.objects import PROJECT_LABEL, Manifest, metadata, present
from worldstack.k8s.options import ManifestOptions, Routing
from worldstack.k8s.workloads import Identity
from worldstack.names import dns_label, sanitise
from worldstack.world import World

SHARD_PORT = 8080

_GAME_API = "/worldengine.cardinal.v1.CardinalService"
_DEBUG_API = "/worldengine.cardinal.v1.DebugService"
_TRAEFIK = "traefik.ingress.kubernetes.io"
_GKE_STREAM_SECONDS = 86400


def instance_host(world: World, instance_id: str, routing: Routing, region: str) -> str | None:
    return routing.host_for(organization=world.organization, project=world.project, instance=instance_id, region=region)


def instance_url(world: World, instance_id: str, service_name: str, options: ManifestOptions) -> str:
    """What a client puts before `/worldengine.cardinal.v1.CardinalService/...`. Without routing, it is in-cluster."""
    routing = options.routing
    if not routing:
        return f"http://{service_name}.{options.namespace}.svc:{SHARD_PORT}"
    scheme = "https" if routing.tls or routing.tls_secret else "http"
    host = instance_host(world, instance_id, routing, options.region) or "localhost"
    return f"{scheme}://{host}{f':{routing.port}' if routing.port else ''}{_prefixes(world, instance_id, routing)[0]}"


def service_annotations(routing: Routing | None) -> dict[str, str]:
    if not routing:
        return {}
    # Traefik's Ingress provider ignores appProtocol.
    return (
        {f"{_TRAEFIK}/service.serversscheme": "h2c"} if routing.kind == "traefik" else {}
    ) | routing.service_annotations


def shared_routing(world: World, options: ManifestOptions) -> list[Manifest]:
    if not _strips_by_middleware(options.routing):
        return []
    middleware = {
        "apiVersion": "traefik.io/v1alpha1",
        "kind": "Middleware",
        "metadata": metadata(_middleware_name(world), options.namespace, {PROJECT_LABEL: world.project}),
        # One pattern strips every instance's prefix in both forms, so a pool can grow without changing it.
        "spec": {"replacePathRegex": {"regex": r"^(?:/[^/.]+){2,3}(/worldengine\..*)$", "replacement": "$1"}},
    }
    return [middleware]


def routes(world: World, instance_id: str, identity: Identity, options: ManifestOptions) -> list[Manifest]:
    routing = options.routing
    if not routing:
        return []
    host = instance_host(world, instance_id, routing, options.region)
    prefixes = _prefixes(world, instance_id, routing)
    # By API, not by instance: a game whose own code turns debug on must not expose it.
    apis = [_GAME_API, _DEBUG_API] if options.debug else [_GAME_API]
    if routing.kind != "gateway":
        return [_ingress(world, identity, routing, host, [prefix + api for prefix in prefixes for api in apis])]
    return [_http_route(identity, routing, host, prefixes, apis), *(_gke_policies(identity) if routing.gke else [])]


def _prefixes(world: World, instance_id: str, routing: Routing) -> list[str]:
    """The paths of v0.16's clients, of later ones, and of the newest CLI, which leaves the organization as it is."""
    if routing.has_host_per_instance:
        return [""]
    path = f"/{world.project}/{instance_id}"
    return list(dict.fromkeys([f"/{sanitise(world.organization)}{path}", path, f"/{world.organization}{path}"]))


def _strips_by_middleware(routing: Routing | None) -> bool:
    return routing is not None and routing.kind == "traefik" and not routing.has_host_per_instance


def _middleware_name(world: World) -> str:
    return dns_label(f"{world.project}-strip-prefix")


def _ingress(world: World, identity: Identity, routing: Routing, host: str | None, paths: list[str]) -> Manifest:
    annotations = dict(routing.annotations)
    if _strips_by_middleware(routing):
        key, ours = f"{_TRAEFIK}/router.middlewares", f"{identity.namespace}-{_middleware_name(world)}@kubernetescrd"
        annotations[key] = f"{annotations[key]},{ours}" if key in annotations else ours
    if routing.kind == "traefik" and routing.tls_secret:
        annotations.setdefault(f"{_TRAEFIK}/router.tls", "true")
    backend = {"service": {"name": identity.name, "port": {"number": SHARD_PORT}}}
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
    identity: Identity, routing: Routing, host: str | None, prefixes: list[str], apis: list[str]
) -> Manifest:
    assert routing.gateway

    def rule(api: str) -> Manifest:
        rewrite = {
            "type": "URLRewrite",
            "urlRewrite": {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": api}},
        }
        return present(
            filters=None if routing.has_host_per_instance else [rewrite],
            backendRefs=[{"name": identity.name, "port": SHARD_PORT}],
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
            rules=[
                {"matches": [{"path": {"type": "PathPrefix", "value": prefix + api}}], **rule(api)}
                for prefix in prefixes
                for api in apis
            ],
        ),
    }


def _gke_policies(identity: Identity) -> list[Manifest]:
    """GKE would probe `GET /`, which a shard answers with 404, and would cut every stream after 30 s."""
    defaults = {
        "HealthCheckPolicy": {"config": {"type": "TCP", "tcpHealthCheck": {"port": SHARD_PORT}}},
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
