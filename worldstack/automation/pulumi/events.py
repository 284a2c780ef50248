"""Following one Pulumi operation, and saying why it failed."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from pulumi import automation as auto

from worldstack.errors import WorldstackError, warn
from worldstack.history.changes import Step
from worldstack.k8s.objects.common import Manifest
from worldstack.progress import Report

_SAYS_NOTHING = re.compile(r"(update|preview) failed$|an unhandled error occurred: program exited")
_PROGRESS = re.compile(r"\S+/\S+ is ready|Wave \d+ of .*|Running migration \S+|Migration \S+ is done")
_PAST_TENSE = {"create": "Created", "update": "Updated", "delete": "Deleted", "create-replacement": "Replaced"}


class Run:
    """Gathers one Pulumi operation's events."""

    def __init__(self, report: Report, on_warning: Report = warn) -> None:
        self._report, self._on_warning = report, on_warning
        self._errors: dict[str, None] = {}
        self._stderr = deque[str](maxlen=30)
        self.steps: list[Step] = []
        """What a preview would change, for each Kubernetes object."""
        self.existing: list[Manifest] = []
        """The objects that were in the state before it."""

    def reasons(self, printed: str) -> str:
        """A program that ends without an error of its own has only what it printed to show."""
        errors = [each for each in self._errors if not _SAYS_NOTHING.match(each)]
        return "\n".join(errors or filter(None, [*self._stderr, printed, *list(self._errors)[:1]]))

    def on_event(self, event: auto.EngineEvent) -> None:
        if diagnostic := event.diagnostic_event:
            message = re.sub(r"<\{%.*?%\}>|\x1b\[[0-9;]*m", "", diagnostic.message).strip()
            if diagnostic.severity == "error":
                self._errors[message] = None
            elif diagnostic.severity == "warning":
                self._on_warning(message)
            elif not diagnostic.urn and _PROGRESS.fullmatch(message):
                self._report(message)
            elif diagnostic.severity == "info#err":
                self._stderr.append(message)
        elif (planned := event.resource_pre_event) and planned.planning:
            if planned.metadata.type.startswith("kubernetes:"):
                self._plan(planned.metadata)
        elif (done := event.res_outputs_event) and not done.planning:
            step = done.metadata
            if step.type.startswith("kubernetes:") and (verb := _PAST_TENSE.get(step.op.value)):
                self._report(f"{verb} {step.type.rpartition(':')[2]}/{step.urn.rpartition('/')[2]}")

    def _plan(self, step: auto.StepEventMetadata) -> None:
        old, new = (dict(state.inputs) if state and state.inputs else None for state in (step.old, step.new))
        self.existing += [old] if old else []
        if step.op.value in ("create", "update", "replace", "delete"):
            self.steps.append(Step(old, None if step.op.value == "delete" else new, step.op.value == "replace"))


@contextmanager
def pulumi_errors(run: Run | None = None) -> Iterator[None]:
    """Turn Pulumi's failure, which quotes all that it printed, into the reasons for it."""
    try:
        yield
    except auto.CommandError as error:
        printed = str(error).rpartition("\n stderr: ")[2].strip()
        if holder := re.search(r"/locks/\S*?([^/]+)/[^/]+\.json\S*: (created by .*)", printed):
            raise WorldstackError(
                f"Stack {holder[1]} is locked by another run, {holder[2]}. Wait for it to end. If it was killed, "
                f"release its lock with `pulumi cancel --stack {holder[1]}`, and run this again."
            ) from None
        raise WorldstackError((run.reasons(printed) if run else printed) or str(error)) from None
