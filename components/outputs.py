"""A stack's outputs, as a later run of it or another stack reads them."""

from dataclasses import dataclass
from typing import Any

import pulumi

from worldstack.cluster.checks import Fingerprint
from worldstack.config.record import Record


@dataclass(frozen=True)
class StackOutputs:
    record: Record | None
    cluster: Fingerprint
    addresses: dict[str, str]
    """Secret. Empty if they could not be decrypted."""
    urls: dict[str, str]


async def read_outputs(stack: str) -> StackOutputs:
    full_name = stack if "/" in stack else f"{pulumi.get_organization()}/{pulumi.get_project()}/{stack}"
    outputs: dict[str, Any] = await pulumi.StackReference(full_name).outputs.future() or {}
    return StackOutputs(
        record=Record.from_output(outputs.get("record"), stack),
        cluster=outputs.get("cluster") or {},
        addresses=outputs.get("addresses") or {},
        urls=outputs.get("urls") or {},
    )
