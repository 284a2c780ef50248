"""NetworkPolicies that limit who may connect to a workload. Outgoing traffic stays open."""

from collections.abc import Mapping

from worldstack.k8s.objects.common import Manifest, metadata
from worldstack.options.network import Callers


def network_policies(
    name: str, namespace: str, selector: Mapping[str, str], callers: Callers | None, port: int
) -> list[Manifest]:
    if callers is None:
        return []
    rules: list[Manifest] = [{"from": [{"podSelector": {}}]}]
    outsiders = [_from_namespace(other) for other in callers.namespaces]
    outsiders += [{"ipBlock": {"cidr": cidr}} for cidr in callers.cidrs]
    if outsiders:  # A rule with no sources would admit everyone.
        rules.append({"from": outsiders, "ports": [{"port": port, "protocol": "TCP"}]})
    policy = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata(name, namespace, selector),
        "spec": {
            "podSelector": {"matchLabels": dict(selector)},
            "policyTypes": ["Ingress"],
            "ingress": rules,
        },
    }
    return [policy]


def _from_namespace(name: str) -> Manifest:
    if name == "*":
        return {"namespaceSelector": {}}
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}
