"""Reading which URLs an Ingress or an HTTPRoute serves."""

from collections.abc import Iterator

from worldstack.k8s.objects.common import Manifest

ROUTE_KINDS = {"Ingress": "networking.k8s.io/v1", "HTTPRoute": "gateway.networking.k8s.io/v1"}


def hosts_and_paths(route: Manifest) -> Iterator[tuple[str, str]]:
    """The host is empty where the route serves every host. Any other kind of object serves nothing."""
    if ROUTE_KINDS.get(route["kind"]) != route["apiVersion"]:
        return
    spec = route.get("spec", {})
    for rule in spec.get("rules", []):
        paths = [each.get("path", "") for each in rule.get("http", {}).get("paths", [])]
        paths += [each.get("path", {}).get("value", "") for each in rule.get("matches", [])]
        for host in spec.get("hostnames") or [rule.get("host", "")]:
            for path in paths:
                yield host, path
