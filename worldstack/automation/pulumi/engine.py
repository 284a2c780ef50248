"""Running Pulumi on a stack, through the Automation API."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from pulumi import automation as auto
from pulumi.automation.errors import create_command_error

from worldstack.automation.pulumi.events import Report, Run, pulumi_errors
from worldstack.errors import WorldstackError
from worldstack.inputs.project import Project
from worldstack.inputs.stack import STACK_KEY
from worldstack.k8s.paths import FieldPath

_PARALLEL = 32
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Pulumi(auto.PulumiCommand):
    """Passes each request to stop on to Pulumi exactly once, and waits while it saves its state and drops its lock.

    The SDK's own would abandon it at a Ctrl-C, and in CI, where only we get the signal, would not tell it at all.
    """

    def run(
        self, args: list[str], cwd: str, additional_env: Mapping[str, str], on_output: Any = None, on_error: Any = None
    ) -> auto.CommandResult:
        env = {**os.environ, **additional_env, "PULUMI_AUTOMATION_API": "true"}
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [self.command, "--non-interactive", *args]
        process = subprocess.Popen(command, cwd=cwd, env=env, encoding="utf-8", process_group=0, **pipes)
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
        pass_on()
        with suppress(OSError):  # The terminal may be what has gone.
            print("Stopping once the steps under way are done. Again to stop at once.", file=sys.stderr)

    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in _STOP_SIGNALS if is_main}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Workspace(auto.LocalWorkspace):
    """Leaves the user's selected stack alone, or a preview of production would aim their next `pulumi up` at it."""

    def create_stack(self, stack_name: str) -> None:
        provider = [f"--secrets-provider={self.secrets_provider}"] if self.secrets_provider else []
        self._run_pulumi_cmd_sync(["stack", "init", "--no-select", *provider, stack_name])

    def select_stack(self, stack_name: str) -> None:
        self._run_pulumi_cmd_sync(["stack", "--show-name", f"--stack={stack_name}"])

    def stack_outputs(self, stack_name: str) -> auto.OutputMap:
        """The SDK reads the state a second time, to tell which are secret."""
        shown = self._run_pulumi_cmd_sync(["stack", "output", "--json", "--show-secrets", f"--stack={stack_name}"])
        return {name: auto.OutputValue(value, secret=True) for name, value in json.loads(shown.stdout).items()}


@cache
def pulumi_command() -> Pulumi:
    try:
        return Pulumi()
    except FileNotFoundError:
        raise WorldstackError("Pulumi is not installed: see https://www.pulumi.com/docs/install/") from None


def workspace(project: Project, secrets_provider: str | None = None) -> Workspace:
    return Workspace(
        work_dir=str(project.root),
        # Unless Pulumi.yaml names a virtualenv, the program runs on the Python, and so the worldstack, that runs this.
        env_vars={"PULUMI_PYTHON_CMD": sys.executable},
        secrets_provider=secrets_provider,
        pulumi_command=pulumi_command(),
    )


def open_stack(project: Project, name: str, *, create: bool = False, missing: str = "") -> auto.Stack:
    with pulumi_errors():
        try:
            return (auto.Stack.create_or_select if create else auto.Stack.select)(name, workspace(project))
        except auto.StackNotFoundError:
            # Not for us to make, since whoever does chooses the key that encrypts its secrets.
            raise WorldstackError(
                missing or f"The backend has no stack {name}. Make it with `pulumi stack init {name}`."
            ) from None


@contextmanager
def variables(stack: auto.Stack, **added: str) -> Iterator[None]:
    """For the switches that the Automation API has no argument for."""
    usual = stack.workspace.env_vars
    stack.workspace.env_vars = {**usual, **added}
    try:
        yield
    finally:
        stack.workspace.env_vars = usual


def up(stack: auto.Stack, report: Report, *, refresh: bool = False) -> dict[str, str]:
    """Deploy, and return each instance's URL."""
    with pulumi_errors(run := Run(report)):
        done = stack.up(_PARALLEL, on_event=run.on_event, color="never", show_secrets=False, refresh=refresh)
    return dict(done.outputs["urls"].value)


def destroy(stack: auto.Stack, report: Report) -> None:
    with pulumi_errors(run := Run(report)):
        stack.destroy(_PARALLEL, on_event=run.on_event, color="never", show_secrets=False)


def resources(stack: auto.Stack) -> list[dict[str, Any]]:
    with pulumi_errors():
        return list((stack.export_stack().deployment or {}).get("resources") or [])


def outputs(stack: auto.Stack) -> dict[str, Any]:
    with pulumi_errors():
        return {name: output.value for name, output in stack.outputs().items()}


def edit_config(stack: auto.Stack, edits: Mapping[FieldPath, str | None], report: Report) -> None:
    """By Pulumi's own editor, which keeps comments, and with --type keeps a tag of digits as text. None removes."""
    place = stack.workspace
    for path, value in edits.items():
        key = STACK_KEY + "".join(f'["{step}"]' for step in path)
        change = ["set", "--type=string"] if value else ["rm"]
        arguments = ["config", *change, "--path", f"--stack={stack.name}", "--", key, *filter(None, [value])]
        with pulumi_errors():
            place.pulumi_command.run(arguments, place.work_dir, place.env_vars)
        report(f"Set {'.'.join(path)} to {value}" if value else f"Removed {'.'.join(path)}")
