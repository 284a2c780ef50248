"""Running Pulumi on a stack, through the Automation API."""

import json
import os
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pulumi import automation as auto
from pulumi.automation._stack import StackInitMode

from worldstack.automation.pulumi.command import Stack, Workspace, pulumi_command
from worldstack.automation.pulumi.events import Run, pulumi_errors
from worldstack.automation.pulumi.runtime import CONFIGS_FILE, FINDINGS_FILE, Findings
from worldstack.errors import WorldstackError
from worldstack.inputs.project import Project
from worldstack.inputs.stack import STACK_KEY
from worldstack.k8s.objects.common import present
from worldstack.progress import Report

SKIP_CHECKPOINTS = "PULUMI_SKIP_CHECKPOINTS"

_IGNORE_PROTECT = "PULUMI_OPTION_IGNORE_PROTECT"
_AS_JSON = "PULUMI_OPTION_JSON"
_PARALLEL = 32


class NoStackError(WorldstackError):
    pass


def workspace(project: Project, secrets_provider: str | None = None) -> Workspace:
    # Unless Pulumi.yaml names a virtualenv, the program runs on the Python, and so the worldstack, that runs this.
    place = Workspace(
        work_dir=str(project.root),
        env_vars={"PULUMI_PYTHON_CMD": sys.executable},
        secrets_provider=secrets_provider,
        pulumi_command=pulumi_command(),
    )
    if project.configs:
        descriptor, path = tempfile.mkstemp(prefix="worldstack-")
        weakref.finalize(place, Path(path).unlink)
        with os.fdopen(descriptor, "w") as file:
            json.dump(project.configs, file)
        place.env_vars = {**place.env_vars, CONFIGS_FILE: path}
    return place


def open_stack(project: Project, name: str, *, create: bool = False, missing: str = "") -> Stack:
    with pulumi_errors():
        try:
            return Stack(name, workspace(project), StackInitMode.CREATE_OR_SELECT if create else StackInitMode.SELECT)
        except auto.StackNotFoundError:
            # Not for us to make, since whoever does chooses the key that encrypts its secrets.
            raise NoStackError(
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


def preview(stack: auto.Stack, run: Run, *, destroy: bool, refresh: bool) -> tuple[Findings | None, list[str]]:
    """What the program found, if it said, and why Pulumi refused, if it did. The steps are in `run`."""
    # A preview saves nothing, but would still serialise the whole state at every step.
    switches, refusals = {SKIP_CHECKPOINTS: "true", _IGNORE_PROTECT: str(destroy).lower()}, []
    # We read only the events. Its usual display would keep a copy of every resource, changed or not.
    switches[_AS_JSON] = "true"
    with tempfile.TemporaryDirectory(prefix="worldstack-") as folder:
        found = Path(folder, "findings.json")
        try:
            with pulumi_errors(run), variables(stack, **switches, **{FINDINGS_FILE: str(found)}):
                (stack.preview_destroy if destroy else stack.preview)(
                    on_event=run.on_event, color="never", refresh=refresh
                )
        except WorldstackError as error:
            refusals = [str(error)]
        return Findings.model_validate_json(found.read_bytes()) if found.exists() else None, refusals


def up(stack: auto.Stack, run: Run, *, refresh: bool) -> dict[str, Any]:
    """Deploy, and return the outputs."""
    with pulumi_errors(run):
        done = stack.up(_PARALLEL, on_event=run.on_event, color="never", show_secrets=False, refresh=refresh)
    return {name: output.value for name, output in done.outputs.items()}


def destroy(stack: auto.Stack, report: Report, *, ignore_protect: bool, exclude: Iterable[str] = ()) -> None:
    switches = {_IGNORE_PROTECT: str(ignore_protect).lower(), **present(PULUMI_OPTION_EXCLUDE=",".join(exclude))}
    with pulumi_errors(run := Run(report)), variables(stack, **switches):
        stack.destroy(_PARALLEL, on_event=run.on_event, color="never", show_secrets=False)


def resources(stack: auto.Stack) -> list[dict[str, Any]]:
    with pulumi_errors():
        return list((stack.export_stack().deployment or {}).get("resources") or [])


def outputs(stack: auto.Stack) -> dict[str, Any]:
    with pulumi_errors():
        return {name: output.value for name, output in stack.outputs().items()}


def write_config(stack: auto.Stack, config: Mapping[str, Any]) -> None:
    """By Pulumi's own editor, which keeps the comments of what stays."""
    place, value = stack.workspace, {STACK_KEY: {"value": json.dumps(config), "objectValue": config}}
    arguments = ["config", "set-all", f"--stack={stack.name}", f"--json={json.dumps(value)}"]
    with pulumi_errors():
        place.pulumi_command.run(arguments, place.work_dir, place.env_vars)
