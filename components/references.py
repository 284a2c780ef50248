"""Resolving the references that only Pulumi can: its own secrets, and other stacks' outputs."""

from collections.abc import Mapping
from typing import Any

from worldstack.cluster.checks.identity import Fingerprint, is_another_cluster
from worldstack.components.outputs import read_outputs
from worldstack.errors import refuse
from worldstack.history.checks.pins import stack_pin_error
from worldstack.inputs.references import Kind
from worldstack.inputs.stack import SECRETS_KEY
from worldstack.planning.plan import Plan


async def resolve_pending(plan: Plan, secrets: Mapping[str, Any], here: Fingerprint) -> dict[Kind, str]:
    """The addresses, in the clear. No message may quote one."""
    pending = plan.pending_references
    lenders = {name: await read_outputs(name) for name in {each.stack for each in pending.values() if each.stack}}
    addresses: dict[Kind, str] = {}
    problems = []
    for kind, reference in pending.items():
        if reference.stack:
            lender = lenders[reference.stack]
            address = lender.addresses.get(kind)
            same_cluster = not is_another_cluster(here, lender.cluster)
            if reason := stack_pin_error(plan, kind, lender.history.record, address, same_cluster):
                problems.append(f"pins.{kind}: cannot use the {kind} of stack {reference.stack}: {reason}.")
            addresses[kind] = str(address)
            continue
        try:
            addresses[kind] = reference.clean_address(str(secrets[str(reference.pulumi_secret)]).strip())
        except ValueError:
            problems.append(f"{SECRETS_KEY}.{reference.pulumi_secret}: does not hold an address that {kind} can use.")
    refuse(plan.sources.config_file, problems)
    return addresses
