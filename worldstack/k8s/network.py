"""NetworkPolicies that limit who may connect to a workload. Outgoing traffic stays open."""

from collections.abc import Mapping
from ipaddress import ip_network
from typing import Annotated

from pydantic import AfterValidator, Field

from worldstack.k8s.objects import Manifest, metadata
from worldstack.k8s.values import matching
from worldstack.validation import Model


class Callers(Model):
    """Who may connect, besides the pods of the same namespace."""

    namespaces: list[Annotated[str, matching(r"\*|[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", 'a namespace, or "*"')]] = Field(
        default_factory=list
    )
    """Names, or `"*"` for all."""
    cidrs: list[Annotated[str, AfterValidator(lambda cidr: str(ip_network(cidr.strip())))]] = Field(
        default_factory=list
    )
    """Address ranges, such as a cloud load balancer's."""

    def admits(self, namespace: str) -> bool:
        return "*" in self.namespaces or namespace in self.namespaces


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
