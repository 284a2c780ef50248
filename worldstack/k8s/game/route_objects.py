"""The objects of each kind of router. `routing.py` says which of them a game has."""

from collections.abc import Mapping
from typing import NamedTuple

from worldstack.k8s.objects.common import Manifest, present
from worldstack.k8s.objects.workloads import Identity
from worldstack.options.routing import Routing

TRAEFIK = "traefik.ingress.kubernetes.io"
_GKE_STREAM_SECONDS = 86400


class Backend(NamedTuple):
    service: str
    port: int


def traefik_middleware(meta: Manifest, spec: Manifest) -> Manifest:
    return {"apiVersion": "traefik.io/v1alpha1", "kind": "Middleware", "metadata": meta, "spec": spec}


def ingress(
    identity: Identity,
    backend: Backend,
    routing: Routing,
    host: str | None,
    paths: list[str],
    middleware: str | None = None,
) -> Manifest:
    annotations = dict(routing.annotations)
    if middleware:
        key = f"{TRAEFIK}/router.middlewares"
        ours = f"{identity.namespace}-{middleware}@kubernetescrd"
        annotations[key] = f"{annotations[key]},{ours}" if key in annotations else ours
    if routing.kind == "traefik" and routing.tls_secret:
        annotations.setdefault(f"{TRAEFIK}/router.tls", "true")
    service = {"service": {"name": backend.service, "port": {"number": backend.port}}}
    http = {"paths": [{"path": path, "pathType": "Prefix", "backend": service} for path in paths]}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": identity.metadata(annotations),
        "spec": present(
            ingressClassName=routing.ingress_class,
            tls=[{"hosts": [host], "secretName": routing.tls_secret}] if routing.tls_secret else None,
            rules=[present(host=host, http=http)],
        ),
    }


def http_route(
    identity: Identity, backend: Backend, routing: Routing, host: str | None, paths: Mapping[str, str | None]
) -> Manifest:
    """`paths` maps each prefix to what replaces it, or to None if it is passed on as it is."""
    gateway = routing.gateway
    assert gateway
    return {
        "apiVersion": "gateway.networking.k8s.io/v1",
        "kind": "HTTPRoute",
        "metadata": identity.metadata(routing.annotations),
        "spec": present(
            parentRefs=[present(name=gateway.name, namespace=gateway.namespace, sectionName=gateway.listener)],
            hostnames=[host] if host else None,
            # A rule that replaces a prefix may have only one match.
            rules=[_http_rule(prefix, replacement, backend, routing) for prefix, replacement in paths.items()],
        ),
    }


def _http_rule(prefix: str, replacement: str | None, backend: Backend, routing: Routing) -> Manifest:
    rewrite = {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": replacement}}
    return present(
        matches=[{"path": {"type": "PathPrefix", "value": prefix}}],
        filters=[{"type": "URLRewrite", "urlRewrite": rewrite}] if replacement else None,
        backendRefs=[{"name": backend.service, "port": backend.port}],
        # Event streams never end. GKE rejects a route with timeouts, and takes a policy instead.
        timeouts=None if routing.gke else {"request": "0s"},
    )


def gke_policies(identity: Identity, port: int, routing: Routing) -> list[Manifest]:
    """GKE would probe `GET /`, which a shard answers with 404, and would cut every stream after 30 s."""
    if not routing.gke:
        return []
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
