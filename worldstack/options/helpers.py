"""The settings that NATS, Postgres and the collector share."""

from typing import Annotated, Any

from pydantic import Field

from worldstack.errors import refuse
from worldstack.options.network import Callers
from worldstack.options.pods import PodOptions, Resources
from worldstack.options.values import Label, matching
from worldstack.validation import Model

MAX_NAME = 52
"""A StatefulSet's name and an 11-character suffix must fit in a label."""
HelperName = Annotated[
    str, matching(r"[a-z]([-a-z0-9]{0,50}[a-z0-9])?", f"a lowercase name of at most {MAX_NAME} characters")
]


class HelperSettings(Model):
    resources: Resources = Field(default_factory=Resources)

    def resources_over(self, defaults: dict[str, Any]) -> dict[str, Any]:
        refuse("provisioned", [f"resources: {fault}" for fault in self.resources.faults()])
        return self.resources.over(defaults)


class PasswordSettings(Model):
    password_generation: Annotated[int, Field(ge=1)] = 1
    """Raise this number to get a new password. The old password works until the last pod that uses it has been
    replaced."""
    keep_old_password: bool = True
    """If this is false, the old password stops working once this stack's pods have the new one, even if others still
    use it."""


class HelperPlace(Model):
    name: HelperName
    namespace: Label
    pods: PodOptions = Field(default_factory=PodOptions)
    callers: Callers | None = None
    """This adds a NetworkPolicy, which lets only these callers connect from other namespaces."""
    stopped: bool = False
    """A stopped helper keeps its objects and its data, but runs no pod."""

    @property
    def host(self) -> str:
        return f"{self.name}.{self.namespace}.svc"
