"""Running Pulumi on a stack, through the Automation API."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from pulumi import automation as auto
from pulumi.automation.errors import create_command_error

from worldstack.config.project import Project
from worldstack.config.stack import STACK_KEY
from worldstack.errors import WorldstackError, warn
from worldstack.k8s.paths import FieldPath

Report = Callable[[str], object]

_SAYS_NOTHING = re.compile(r"(update|preview) failed$|an unhandled error occurred: program exited")
_PAST_TENSE = {"create": "Created", "update": "Updated", "delete": "Deleted", "create-replacement": "Replaced"}
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Pulumi(auto.PulumiCommand):
    """Passes each request to stop on to Pulumi exactly once, and waits while it saves its state and drops its lock.

    The SDK's own would abandon it at a Ctrl-C, and in CI, where only we get the signal, would not tell it at all.
    """

    def run(
        self, args: list[str], cwd: str, additional_env: Mapping[str, str], on_output: Any = None, on_error: Any = None
    ) -> auto.CommandResult:
        variables = {**os.environ, **additional_env, "PULUMI_AUTOMATION_API": "true"}
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [self.command, "--non-interactive", *args]
        process = subprocess.Popen(command, cwd=cwd, env=variables, encoding="utf-8", process_group=0, **pipes)
        with _on_stop(lambda: process.send_signal(signal.SIGINT)) as stops:
            stdout, stderr = process.communicate()
        if stops:
            raise KeyboardInterrupt
        result = auto.CommandResult(stdout=stdout, stderr=stderr, code=process.returncode)
        if result.code:
            raise create_command_error(result)
        return result


@contextmanager
def _on_stop(pass_on: Callable[[], None]) -> Iterator[list[int]]:
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        print("Stopping once the steps under way are done. Again to stop at once.", file=sys.stderr)
        pass_on()

    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in _STOP_SIGNALS if is_main}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Run:
    """Gathers one Pulumi operation's events."""

    def __init__(self, report: Report, on_warning: Report = warn) -> None:
        self._report, self._on_warning = report, on_warning
        self._errors: dict[str, None] = {}
        self.steps: list[auto.StepEventMetadata] = []

    @property
    def errors(self) -> list[str]:
        return [each for each in self._errors if not _SAYS_NOTHING.match(each)]

    def on_event(self, event: auto.EngineEvent) -> None:
        if diagnostic := event.diagnostic_event:
            message = re.sub(r"<\{%.*?%\}>|\x1b\[[0-9;]*m", "", diagnostic.message).strip()
            if diagnostic.severity == "error":
                self._errors[message] = None
            elif diagnostic.severity == "warning":
                self._on_warning(message)
            elif message.endswith(" is ready"):
                self._report(message)
        elif planned := event.resource_pre_event:
            self.steps.append(planned.metadata)
        elif (done := event.res_outputs_event) and not done.planning:
            step = done.metadata
            if step.type.startswith("kubernetes:") and (verb := _PAST_TENSE.get(step.op.value)):
                self._report(f"{verb} {step.type.rpartition(':')[2]}/{step.urn.rpartition('/')[2]}")


@contextmanager
def explained(run: Run | None = None) -> Iterator[None]:
    """Turn Pulumi's failure, which quotes all that it printed, into the reasons for it."""
    try:
        yield
    except auto.CommandError as error:
        printed = str(error).partition("stderr:")[2].strip() or str(error)
        if holder := re.search(r"/locks/\S*?([^/]+)/[^/]+\.json\S*: (created by .*)", printed):
            raise WorldstackError(
                f"Stack {holder[1]} is locked by another run, {holder[2]}. Wait for it to end. If it was killed, "
                f"release its lock with `pulumi cancel --stack {holder[1]}`."
            ) from None
        raise WorldstackError("\n".join(run.errors if run else []) or printed) from None


@cache
def pulumi_command() -> Pulumi:
    try:
        return Pulumi()
    except FileNotFoundError:
        raise WorldstackError("Pulumi is not installed: see https://www.pulumi.com/docs/install/") from None


def workspace(project: Project, secrets_provider: str | None = None) -> auto.LocalWorkspace:
    # Unless Pulumi.yaml names a virtualenv, the program runs on the Python, and so the worldstack, that runs this.
    variables = {"PULUMI_PYTHON_CMD": sys.executable}
    return auto.LocalWorkspace(
        work_dir=str(project.root),
        env_vars=variables,
        secrets_provider=secrets_provider,
        pulumi_command=pulumi_command(),
    )


def open_stack(project: Project, name: str, *, create: bool = False, missing: str = "") -> auto.Stack:
    with explained():
        try:
            return (auto.Stack.create_or_select if create else auto.Stack.select)(name, workspace(project))
        except auto.StackNotFoundError:
            # Not for us to make, since whoever does chooses the key that encrypts its secrets.
            raise WorldstackError(
                missing or f"The backend has no stack {name}. Make it with `pulumi stack init {name}`."
            ) from None


def up(stack: auto.Stack, report: Report, **options: Any) -> dict[str, str]:
    """Deploy, and return each instance's URL."""
    with explained(run := Run(report)):
        return dict(stack.up(on_event=run.on_event, color="never", show_secrets=False, **options).outputs["urls"].value)


def outputs(stack: auto.Stack) -> dict[str, Any]:
    with explained():
        return {name: output.value for name, output in stack.outputs().items()}


def edit_config(stack: auto.Stack, edits: Mapping[FieldPath, str | None], report: Report) -> None:
    """By Pulumi's own editor, which keeps comments, and with --type keeps a tag of digits as text. None removes."""
    place = stack.workspace
    for path, value in edits.items():
        key = STACK_KEY + "".join(f'["{step}"]' for step in path)
        change = ["set", "--type=string"] if value else ["rm"]
        arguments = ["config", *change, "--path", f"--stack={stack.name}", "--", key, *filter(None, [value])]
        with explained():
            place.pulumi_command.run(arguments, place.work_dir, place.env_vars)
        report(f"Set {'.'.join(path)} to {value}" if value else f"Removed {'.'.join(path)}")
