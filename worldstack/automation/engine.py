"""Running Pulumi on a stack, through the Automation API."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pulumi import automation as auto

from worldstack.config.project import Project
from worldstack.errors import WorldstackError, warn

_SAYS_NOTHING = re.compile(r"(update|preview) failed$|an unhandled error occurred: program exited")
_PAST_TENSE = {"create": "Created", "update": "Updated", "delete": "Deleted", "create-replacement": "Replaced"}


class Run:
    """Gathers one Pulumi operation's events."""

    def __init__(self, report: Callable[[str], object]) -> None:
        self.report = report
        self.errors: list[str] = []

    def on_event(self, event: auto.EngineEvent) -> None:
        if diagnostic := event.diagnostic_event:
            message = re.sub(r"<\{%.*?%\}>|\x1b\[[0-9;]*m", "", diagnostic.message).strip()
            if diagnostic.severity == "error" and message not in self.errors:
                self.errors.append(message)
            elif diagnostic.severity == "warning":
                warn(message)
        elif done := event.res_outputs_event:
            step = done.metadata
            if step.type.startswith("kubernetes:") and (verb := _PAST_TENSE.get(step.op.value)):
                self.report(f"{verb} {step.type.rpartition(':')[2]}/{step.urn.rpartition('/')[2]}")


@contextmanager
def explained(run: Run | None = None) -> Iterator[None]:
    """Turn Pulumi's failure, which quotes all that it printed, into the reasons for it."""
    try:
        yield
    except auto.CommandError as error:
        reasons = [each for each in (run.errors if run else []) if not _SAYS_NOTHING.match(each)]
        raise WorldstackError("\n".join(reasons) or str(error).partition("stderr:")[2].strip() or str(error)) from None


def open_stack(project: Project, name: str) -> auto.Stack:
    # Unless Pulumi.yaml names a virtualenv, the program runs on the Python, and so the worldstack, that runs this.
    variables = {"PULUMI_PYTHON_CMD": sys.executable}
    try:
        with explained():
            return auto.Stack.create_or_select(
                name, auto.LocalWorkspace(work_dir=str(project.root), env_vars=variables)
            )
    except FileNotFoundError:
        raise WorldstackError("Pulumi is not installed: see https://www.pulumi.com/docs/install/") from None


def up(stack: auto.Stack, report: Callable[[str], object], **options: Any) -> auto.UpResult:
    with explained(run := Run(report)):
        return stack.up(on_event=run.on_event, color="never", **options)


def command(stack: auto.Stack, *arguments: str) -> str:
    """For what the Automation API has no call for."""
    workspace = stack.workspace
    with explained():
        return workspace.pulumi_command.run(list(arguments), workspace.work_dir, workspace.env_vars or {}).stdout
