"""The stack that a command works on, and what the command asks of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from worldstack.errors import collected_warnings
from worldstack.inputs.project import Project
from worldstack.inputs.request import NO_REQUEST, Request
from worldstack.inputs.sources import Sources, load_sources
from worldstack.planning.plan import Plan, plan_for_any_tag


@dataclass(frozen=True)
class Target:
    """Reading a target gives no warnings: the Pulumi program reads the same files, and gives them then."""

    project: Project
    stack: str
    request: Request = NO_REQUEST

    def with_request(self, **changes: Any) -> Self:
        return replace(self, request=self.request.model_copy(update=changes))

    @cached_property
    def sources(self) -> Sources:
        with collected_warnings():
            return load_sources(self.project, self.stack, self.request)

    @cached_property
    def plan(self) -> Plan:
        """Its images are wrong if the stack is on a tag that only its record remembers."""
        with collected_warnings():
            return plan_for_any_tag(self.sources)
