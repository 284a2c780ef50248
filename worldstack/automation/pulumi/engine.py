"""Running Pulumi on a stack, through the Automation API."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pulumi import automation as auto
from pulumi.automation._stack import StackInitMode

from worldstack.automation.pulumi.command import Stack, Workspace, pulumi_command
from worldstack.automation.pulumi.events import Run, pulumi_errors
from worldstack.automation.pulumi.exchange import OTHER_PROGRAM, require_same_version_in_virtualenv, sending
from worldstack.errors import WorldstackError
from worldstack.inputs.project import Project
from worldstack.inputs.stack import STACK_KEY
from worldstack.k8s.objects.common import present
from worldstack.planning.target import Target
from worldstack.progress import Report

SKIP_CHECKPOINTS = "PULUMI_SKIP_CHECKPOINTS"

_IGNORE_PROTECT = "PULUMI_OPTION_IGNORE_PROTECT"
_CHEAP_PREVIEW = {
    SKIP_CHECKPOINTS: "true",  # A preview saves nothing, but would still serialise the whole state at every step.
    "PULUMI_OPTION_JSON": "true",  # We read only the events. The usual display keeps a copy of every resource.
}
_PARALLEL = 32
_LOGIN_VARIABLES = ("PULUMI_BACKEND_URL", "PULUMI_ACCESS_TOKEN", "PULUMI_CONFIG_PASSPHRASE")


class NoStackError(WorldstackError):
    pass


def workspace(project: Project, secrets_provider: str | None = None) -> Workspace:
    # Unless Pulumi.yaml names a virtualenv, the program runs on the Python, and so the worldstack, that runs this.
    return Workspace(
        work_dir=str(project.root),
        env_vars={"PULUMI_PYTHON_CMD": sys.executable},
        secrets_provider=secrets_provider,
        pulumi_command=pulumi_command(),
    )


def _own_login(stack: str) -> dict[str, str]:
    """A promotion opens two stacks, which may share neither a backend nor a key."""
    prefix = f"WORLDSTACK_{re.sub('[^A-Z0-9]', '_', stack.upper())}_"
    return {name: os.environ[prefix + name] for name in _LOGIN_VARIABLES if prefix + name in os.environ}


def open_stack(project: Project, name: str, *, create: bool = False, missing: str = "") -> Stack:
    with pulumi_errors():
        place = workspace(project)
        place.env_vars = {**place.env_vars, **_own_login(name)}
        try:
            return Stack(name, place, StackInitMode.CREATE_OR_SELECT if create else StackInitMode.SELECT)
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


def preview(stack: auto.Stack, target: Target, run: Run, *, refresh: bool) -> None:
    """What it finds is in `run`, even if it raises."""
    with pulumi_errors(run), sending(target) as request, variables(stack, **_CHEAP_PREVIEW, **request):
        stack.preview(on_event=run.on_event, color="never", refresh=refresh)
    _require_received(run)


def preview_destroy(stack: auto.Stack, run: Run) -> None:
    with pulumi_errors(run), variables(stack, **_CHEAP_PREVIEW, **{_IGNORE_PROTECT: "true"}):
        stack.preview_destroy(on_event=run.on_event, color="never")


def up(stack: auto.Stack, target: Target, run: Run, *, refresh: bool) -> dict[str, Any]:
    """Deploy, and return the outputs."""
    require_same_version_in_virtualenv(Path(stack.workspace.work_dir))
    left_out = target.request.left_out
    excluded = left_out.urns if left_out else None  # Pulumi would otherwise delete what the program leaves out.
    with pulumi_errors(run), sending(target) as request, variables(stack, **request):
        done = stack.up(
            _PARALLEL, exclude=excluded, on_event=run.on_event, color="never", show_secrets=False, refresh=refresh
        )
    _require_received(run)
    return {name: output.value for name, output in done.outputs.items()}


def _require_received(run: Run) -> None:
    """A program that has not read the request has not followed it, and has not said what would be lost."""
    if not run.was_received:
        raise WorldstackError(OTHER_PROGRAM)


def destroy(stack: auto.Stack, report: Report, *, ignore_protect: bool, exclude: Iterable[str] = ()) -> None:
    switches = {_IGNORE_PROTECT: str(ignore_protect).lower(), **present(PULUMI_OPTION_EXCLUDE=",".join(exclude))}
    run = Run(report)
    with pulumi_errors(run), variables(stack, **switches):
        stack.destroy(_PARALLEL, on_event=run.on_event, color="never", show_secrets=False)


def resources(stack: auto.Stack) -> list[dict[str, Any]]:
    with pulumi_errors():
        return list((stack.export_stack().deployment or {}).get("resources") or [])


def outputs(stack: auto.Stack) -> dict[str, Any]:
    with pulumi_errors():
        return {name: output.value for name, output in stack.outputs().items()}


def write_config(stack: auto.Stack, config: Mapping[str, Any]) -> None:
    """Through Pulumi's own editor, which keeps the comments on the keys that stay."""
    place = stack.workspace
    value = {STACK_KEY: {"value": json.dumps(config), "objectValue": config}}
    arguments = ["config", "set-all", f"--stack={stack.name}", f"--json={json.dumps(value)}"]
    with pulumi_errors():
        place.pulumi_command.run(arguments, place.work_dir, place.env_vars)
