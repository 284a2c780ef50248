"""Who may connect to a workload."""

from ipaddress import ip_network
from typing import Annotated

from pydantic import AfterValidator, Field

from worldstack.options.values import matching
from worldstack.validation import Model

NamespaceOrAll = Annotated[str, matching(r"\*|[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", 'a namespace, or "*"')]
AddressRange = Annotated[str, AfterValidator(lambda cidr: str(ip_network(cidr.strip())))]


class Callers(Model):
    """Who may connect, besides the pods of the same namespace."""

    namespaces: list[NamespaceOrAll] = Field(default_factory=list)
    """The pods of these namespaces may connect. `"*"` stands for all namespaces."""
    cidrs: list[AddressRange] = Field(default_factory=list)
    """These address ranges may connect. A cloud load balancer's range is an example."""

    def admits(self, namespace: str) -> bool:
        return "*" in self.namespaces or namespace in self.namespaces
