"""The settings of public routes."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from worldstack.names import sanitise
from worldstack.options.values import Label, MetadataKey, ObjectName, matching
from worldstack.validation import AnyCase, Model, Switchable
from worldstack.world import Port


def _as_browsers_send_it(origin: Any) -> Any:
    if not isinstance(origin, str):
        return origin
    return re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", origin.strip().lower().removesuffix("/"))


Origin = Annotated[
    str,
    BeforeValidator(_as_browsers_send_it),
    matching(
        r"\*|[a-z][a-z0-9-]*://(\*\.)?[a-z0-9][a-z0-9.-]*(:\d{1,5})?",
        'an origin, such as "https://play.example.com", "https://*.example.com" or "*", with no path',
    ),
]


class Cors(Model):
    """A list is short for `origins`."""

    origins: Annotated[list[Origin], Field(max_length=50)]
    """The sites whose pages may call the shards."""
    headers: list[Annotated[str, AnyCase, matching(r"[a-z0-9_-]+", "the name of a header")]] = Field(
        default_factory=list
    )
    """Request headers to allow besides Connect's, `Authorization` and `X-Email`."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"origins": data} if isinstance(data, list) else data


class GatewayRef(Model):
    name: ObjectName
    namespace: Label | None = None
    listener: ObjectName | None = None
    """The listener to attach to. The default is all that admit the route."""


HostPattern = Annotated[
    str,
    AnyCase,
    matching(
        r"([a-z0-9.-]|\{(organization|project|instance|stack|region)\})+",
        "a host name, with any of {organization}, {project}, {instance}, {stack} and {region} in it",
    ),
]


class Routing(Model):
    kind: Annotated[Literal["traefik", "ingress", "gateway"], AnyCase] = "traefik"
    """Ingresses for Traefik, Ingresses for any other controller, or Gateway API HTTPRoutes."""
    host: HostPattern | None = None
    """With `{instance}` in it each instance has a host, which `ingress` requires. Otherwise each has a path."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """The public port, if not 80 or 443. It only appears in URLs."""
    tls: bool = False
    """URLs are https, with a certificate that the router already has."""
    tls_secret: ObjectName | None = None
    """For Ingresses: the Secret with the certificate. Implies `tls`."""
    ingress_class: ObjectName | None = None
    gateway: GatewayRef | None = None
    """For `gateway`: the Gateway to attach to."""
    gke: bool = False
    """For `gateway`: use GKE's health check and timeout policies."""
    annotations: dict[MetadataKey, str] = Field(default_factory=dict)
    """For each Ingress or HTTPRoute."""
    service_annotations: dict[MetadataKey, str] = Field(default_factory=dict)
    """For each shard's Service."""
    cors: Cors | None = None
    """Lets browsers call the shards. The gate answers for it, behind any router."""

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        is_gateway = self.kind == "gateway"
        faults = {
            'kind "ingress" cannot strip a path, so its host needs {instance} in it.': (
                self.kind == "ingress" and not self.has_host_per_instance
            ),
            'kind "gateway" needs a gateway to attach to.': is_gateway and not self.gateway,
            'gateway and gke are only for kind "gateway".': not is_gateway and (self.gateway or self.gke),
            "a Gateway holds its own certificate and class. Set tls = true instead of tls_secret or ingress_class.": (
                is_gateway and (self.tls_secret or self.ingress_class)
            ),
            "tls_secret needs a host.": self.tls_secret and not self.host,
        }
        if any(faults.values()):
            raise ValueError(" ".join(filter(faults.get, faults)))
        return self

    @property
    def has_host_per_instance(self) -> bool:
        return "{instance}" in (self.host or "")

    def host_for(self, **names: str) -> str | None:
        """The host with these names filled in. Others stay in braces."""
        return self.host and re.sub(r"\{(\w+)\}", lambda m: sanitise(names[m[1]]) if m[1] in names else m[0], self.host)


class ServiceRoute(Switchable):
    """`route = true` is short for one with no keys."""

    enabled: bool = True
    host: HostPattern | None = None
    """A host of its own. The default is the game's, with the service's ID in place of an instance's."""
    port: Port | None = None
    """Which of its ports to serve. The default is the first."""
