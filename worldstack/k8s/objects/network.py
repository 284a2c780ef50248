"""NetworkPolicies that limit who may connect to a workload. Outgoing traffic stays open."""

from collections.abc import Mapping

from worldstack.k8s.objects.common import Manifest, metadata
from worldstack.options.network import Callers


def network_policies(
    name: str, namespace: str, selector: Mapping[str, str], callers: Callers | None, port: int
) -> list[Manifest]:
    if callers is None:
        return []
    outsiders: list[Manifest] = [
        *(
            {"namespaceSelector": {} if other == "*" else {"matchLabels": {"kubernetes.io/metadata.name": other}}}
            for other in callers.namespaces
        ),
        *({"ipBlock": {"cidr": cidr}} for cidr in callers.cidrs),
    ]
    # A rule with no sources admits everyone, so it is left out rather than left empty.
    from_outside = [{"from": outsiders, "ports": [{"port": port, "protocol": "TCP"}]}] if outsiders else []
    policy = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata(name, namespace, selector),
        "spec": {
            "podSelector": {"matchLabels": dict(selector)},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"podSelector": {}}]}, *from_outside],
        },
    }
    return [policy]
