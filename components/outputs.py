"""A stack's outputs, as a later run of it or another stack reads them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pulumi

from worldstack.cluster.checks.preflight import Fingerprint
from worldstack.errors import WorldstackError
from worldstack.history.record import Record


@dataclass(frozen=True)
class StackOutputs:
    stack: str
    values: dict[str, Any]

    @cached_property
    def record(self) -> Record | None:
        return Record.from_output(self.values.get("record"), self.stack)

    @cached_property
    def attempt(self) -> Record | None:
        """What the last run set out to deploy. It is an output of its own only until a run succeeds."""
        return Record.from_output(self.values.get("attempt"), self.stack) or self.record

    @property
    def cluster(self) -> Fingerprint:
        return self.values.get("cluster") or {}

    @property
    def addresses(self) -> dict[str, str]:
        """Secret, and here in the clear."""
        return self.values.get("addresses") or {}

    def export_again(self) -> None:
        """A run that refuses would otherwise leave the stack with no outputs, and so with no record."""
        for name, value in self.values.items():
            if value != {}:  # A secret that could not be decrypted must not come back as an empty one.
                pulumi.export(name, value if name in ("urls", "cluster", "release") else pulumi.Output.secret(value))


async def read_outputs(stack: str) -> StackOutputs:
    full_name = stack if "/" in stack else f"{pulumi.get_organization()}/{pulumi.get_project()}/{stack}"
    if (values := await pulumi.StackReference(full_name).outputs.future()) is None:
        raise WorldstackError(f"Pulumi did not give the outputs of stack {stack}, so its record cannot be read.")
    return StackOutputs(stack, values)
