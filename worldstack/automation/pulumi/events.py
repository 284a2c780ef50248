"""Following one Pulumi operation, and saying why it failed."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from pulumi import automation as auto

from worldstack.automation.pulumi.exchange import Label, split_label
from worldstack.errors import WorldstackError, warn
from worldstack.history.changes import Step
from worldstack.k8s.objects.common import Manifest
from worldstack.progress import Report

_SAYS_NOTHING = re.compile(r"(update|preview) failed$|an unhandled error occurred: program exited")
_COLOURS = re.compile(r"<\{%.*?%\}>|\x1b\[[0-9;]*m")
_PAST_TENSE = {"create": "Created", "update": "Updated", "delete": "Deleted", "create-replacement": "Replaced"}


class Run:
    """Gathers one Pulumi operation's events."""

    def __init__(self, report: Report, on_warning: Report = warn) -> None:
        self.report = report
        self._on_warning = on_warning
        self._errors: list[str] = []
        self._stderr = deque[str](maxlen=30)
        self.was_received = False
        """Whether the program has read the command's request."""
        self.needs_all = False
        """Whether the program has stopped, before any change, because it may not leave out what it was asked to."""
        self.only_updates = True
        """Whether a preview would create, replace and delete no resource of any kind."""
        self.warnings: list[str] = []
        self.unchecked: list[str] = []
        self.may_hide_a_loss = False
        self.losses: list[str] = []
        self.migration: str | None = None
        self.steps: list[Step] = []
        """What a preview would change, for each Kubernetes object."""
        self.existing: list[Manifest] = []
        """The objects that were in the state before the preview."""

    def afresh(self) -> "Run":
        return Run(self.report, self._on_warning)

    def reasons(self, printed: str) -> str:
        """Why the operation failed. A program that ends without an error of its own has only its output to show."""
        errors = [each for each in dict.fromkeys(self._errors) if not _SAYS_NOTHING.match(each)]
        if errors:
            return "\n".join(errors)
        return "\n".join(filter(None, [*self._stderr, printed, *self._errors[:1]]))

    def on_event(self, event: auto.EngineEvent) -> None:
        if event.diagnostic_event:
            self._on_message(event.diagnostic_event)
        elif event.resource_pre_event and event.resource_pre_event.planning:
            self._on_planned(event.resource_pre_event.metadata)
        elif event.res_outputs_event and not event.res_outputs_event.planning:
            self._on_done(event.res_outputs_event.metadata)

    def _on_message(self, diagnostic: auto.DiagnosticEvent) -> None:
        label, text = split_label(_COLOURS.sub("", diagnostic.message).strip())
        if label is Label.RECEIVED:
            self.was_received = True
        elif label is Label.NEEDS_ALL:
            self.needs_all = True
        elif label is Label.PROGRESS:
            self.report(text)
        elif label is Label.MIGRATION:
            self.migration = text
        elif label is Label.MAY_HIDE_A_LOSS:
            self.may_hide_a_loss = True
        elif label is Label.LOSS:
            self.losses.append(text)
            self._on_warning(f"With consent: {text}")
        elif label is Label.UNCHECKED:
            self.unchecked.append(text)
            self._on_warning(text)
        elif diagnostic.severity == "warning":
            self.warnings.append(text)
            self._on_warning(text)
        elif diagnostic.severity == "error":
            self._errors.append(text)
        elif diagnostic.severity == "info#err":
            self._stderr.append(text)

    def _on_planned(self, step: auto.StepEventMetadata) -> None:
        if step.op.value not in ("same", "read", "update"):
            self.only_updates = False
        if not step.type.startswith("kubernetes:"):
            return
        old, new = _manifest_in(step.old), _manifest_in(step.new)
        if old:
            self.existing.append(old)
        if step.op.value == "delete":
            self.steps.append(Step(old, None))
        elif step.op.value in ("create", "update", "replace"):
            self.steps.append(Step(old, new, is_replaced=step.op.value == "replace"))

    def _on_done(self, step: auto.StepEventMetadata) -> None:
        if step.type.startswith("kubernetes:") and step.op.value in _PAST_TENSE:
            kind, name = step.type.rpartition(":")[2], step.urn.rpartition("/")[2]
            self.report(f"{_PAST_TENSE[step.op.value]} {kind}/{name}")


def _manifest_in(state: auto.StepEventStateMetadata | None) -> Manifest | None:
    return dict(state.inputs) if state and state.inputs else None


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
        reasons = run.reasons(printed) if run else printed
        raise WorldstackError(reasons or str(error)) from None
