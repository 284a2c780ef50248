"""Who may connect to a workload."""

from ipaddress import ip_network
from typing import Annotated

from pydantic import AfterValidator, Field

from worldstack.options.values import matching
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
