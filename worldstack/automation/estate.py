"""What Pulumi's backend knows of the project's stacks."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from worldstack.automation.pulumi import engine
from worldstack.automation.pulumi.events import pulumi_errors
from worldstack.automation.pulumi.outputs import read_outputs
from worldstack.errors import WorldstackError, warn
from worldstack.field_paths import value_at
from worldstack.history.stored import History, load_history
from worldstack.inputs.project import Project
from worldstack.inputs.references import KINDS
from worldstack.inputs.stack_file import read_stack_file


@dataclass(frozen=True)
class KnownStack:
    name: str
    last_update: datetime | None
    history: History


def read_history(project: Project, stack: str, missing: str = "") -> History:
    """`missing` is the error to give if the backend has no such stack."""
    return load_history(engine.outputs(engine.open_stack(project, stack, missing=missing)), stack)


def read_stacks(project: Project) -> list[KnownStack]:
    """A stack whose record cannot be read gives a warning, and has an empty history."""
    last_updates, outputs = _read_all_outputs(project)
    stacks = []
    for name, time in last_updates.items():
        try:
            stacks.append(KnownStack(name, time, load_history(outputs.get(name) or {}, name)))
        except WorldstackError as error:
            warn(str(error))
            stacks.append(KnownStack(name, None, History()))
    return stacks


def borrowers_of(project: Project, lender: str, stacks: list[KnownStack]) -> list[str]:
    """The stacks that pin `lender`. Their files are read too, since their records may be under another key."""
    names = set()
    for stack in stacks:
        for record in (stack.history.record, stack.history.attempt):
            if record and lender in record.borrows:
                names.add(stack.name)
    for name in project.stack_names:
        try:
            document = read_stack_file(project, name).document
        except WorldstackError:  # One file that cannot be read must not keep every environment alive.
            continue
        if any(value_at(document, ("pins", kind, "stack")) == lender for kind in KINDS):
            names.add(name)
    return sorted(names)


def _read_all_outputs(project: Project) -> tuple[dict[str, datetime | None], dict[str, dict[str, Any]]]:
    """The read fails if another job removes a stack meanwhile. It is then tried again without that stack."""
    last_updates = _last_updates(project)
    while last_updates:
        try:
            return last_updates, read_outputs(project, last_updates)
        except WorldstackError:
            listed_before, last_updates = last_updates, _last_updates(project)
            if listed_before.keys() <= last_updates.keys():
                raise
    return {}, {}


def _last_updates(project: Project) -> dict[str, datetime | None]:
    with pulumi_errors():
        return {each.name: each.last_update for each in engine.workspace(project).list_stacks()}
