"""Whether the Secrets that the pods need will be there."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from worldstack.history.checks.facts import SecretKeys
from worldstack.k8s.objects.common import EXTRA_LABEL
from worldstack.k8s.objects.secrets import secrets_needed
from worldstack.planning.plan import Plan


class MissingSecret(NamedTuple):
    name: str
    problem: str


def supplied_secrets(plan: Plan) -> list[str]:
    """The names of the Secrets that the stack uses, but does not make."""
    own = {each["metadata"]["name"] for each in plan.objects if each["kind"] == "Secret"}
    return sorted({name for name, _ in secrets_needed(plan.objects)} - own)


def missing_secrets(plan: Plan, found: SecretKeys) -> Iterator[MissingSecret]:
    for (name, key), user in secrets_needed(plan.objects).items():
        if name not in found:  # The stack makes it, or it could not be read.
            continue
        keys = found[name]
        if keys is None:
            fault = "does not exist"
        elif key and key not in keys:
            fault = "lacks a key"
        else:
            continue
        need = f'key "{key}"' if key else "it"
        yield MissingSecret(name, f'Secret "{name}" in namespace {plan.namespace} {fault}, and {user} needs {need}.')


def is_made_by_controller(plan: Plan, name: str) -> bool:
    """Whether an extra object names this Secret, as an ExternalSecret would."""
    extras = [each for each in plan.objects if EXTRA_LABEL in each["metadata"]["labels"]]
    return json.dumps(name) in json.dumps(extras)
