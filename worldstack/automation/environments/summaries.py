"""What the backend knows of the project's stacks."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from worldstack.automation.pulumi import engine
from worldstack.automation.pulumi.events import pulumi_errors
from worldstack.automation.pulumi.outputs import read_outputs
from worldstack.errors import WorldstackError, warn
from worldstack.field_paths import value_at
from worldstack.history.record import Record
from worldstack.inputs.lifecycle import State
from worldstack.inputs.project import Project
from worldstack.inputs.references import KINDS
from worldstack.inputs.sources import stack_documents


@dataclass(frozen=True)
class StackSummary:
    name: str
    last_update: datetime | None
    record: Record | None = None
    attempt: Record | None = None

    @property
    def latest(self) -> Record | None:
        """Its last success, or its last try if it has had none."""
        return self.record or self.attempt

    @property
    def state(self) -> State | None:
        """A thaw that failed ends the freeze too, or nothing could mend or remove the environment."""
        if self.record and self.record.state != "frozen":
            return self.record.state
        return self.attempt.state if self.attempt else None


def read_stack(project: Project, name: str, missing: str = "") -> StackSummary:
    return _summary(name, None, engine.outputs(engine.open_stack(project, name, missing=missing)))


def read_stacks(project: Project) -> list[StackSummary]:
    updated, found = _last_updates(project), None
    while found is None:
        try:
            found = read_outputs(project, updated) if updated else {}
        except WorldstackError:
            listed, updated = updated, _last_updates(project)
            if listed.keys() <= updated.keys():  # Otherwise another job has removed one meanwhile.
                raise
    stacks = []
    for name, time in updated.items():
        try:
            stacks.append(_summary(name, time, found.get(name) or {}))
        except WorldstackError as error:
            warn(str(error))
            stacks.append(StackSummary(name, None))
    return stacks


def borrowers_of(project: Project, lender: str, stacks: list[StackSummary]) -> str:
    """The stacks that pin it, by their records or, since those may be under another key, by their files."""
    names = {each.name for each in stacks for one in (each.record, each.attempt) if one and lender in one.borrows}
    for name in project.stack_names:
        with suppress(WorldstackError):  # A file that cannot be read must not keep every environment alive.
            document = stack_documents(project, name)[0]
            if any(value_at(document, ("pins", kind, "stack")) == lender for kind in KINDS):
                names.add(name)
    return ", ".join(sorted(names))


def _last_updates(project: Project) -> dict[str, datetime | None]:
    with pulumi_errors():
        return {each.name: each.last_update for each in engine.workspace(project).list_stacks()}


def _summary(name: str, last_update: datetime | None, outputs: dict[str, Any]) -> StackSummary:
    record, attempt = (Record.from_output(outputs.get(key), name) for key in ("record", "attempt"))
    return StackSummary(name, last_update, record, attempt or record)
