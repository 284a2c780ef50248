"""A stack's outputs, as a later run of it or another stack reads them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pulumi

from worldstack.cluster.checks.identity import Fingerprint
from worldstack.errors import WorldstackError
from worldstack.history.stored import History, load_history

_PUBLIC = ("urls", "cluster", "release", "digest")


@dataclass(frozen=True)
class StackOutputs:
    stack: str
    values: dict[str, Any]

    @cached_property
    def history(self) -> History:
        return load_history(self.values, self.stack)

    @property
    def cluster(self) -> Fingerprint:
        return self.values.get("cluster") or {}

    @property
    def addresses(self) -> dict[str, str]:
        """These are secrets, and are in the clear here."""
        return self.values.get("addresses") or {}

    def export_again(self) -> None:
        """A run that refuses would otherwise leave the stack with no outputs, and so with no record."""
        for name, value in self.values.items():
            if value == {}:  # A secret that could not be decrypted must not come back as an empty one.
                continue
            pulumi.export(name, value if name in _PUBLIC else pulumi.Output.secret(value))


async def read_outputs(stack: str) -> StackOutputs:
    full_name = stack if "/" in stack else f"{pulumi.get_organization()}/{pulumi.get_project()}/{stack}"
    values = await pulumi.StackReference(full_name).outputs.future()
    if values is None:
        raise WorldstackError(f"Pulumi did not give the outputs of stack {stack}, so its record cannot be read.")
    return StackOutputs(stack, values)
