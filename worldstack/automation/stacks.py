"""Previewing, deploying and destroying a stack."""

import time
from collections.abc import Iterator

from pulumi import automation as auto

from worldstack.automation import engine
from worldstack.automation.changes import Preview, Step, changes_of
from worldstack.automation.engine import Report
from worldstack.cluster.checks import fingerprint, is_same_cluster
from worldstack.cluster.client import Cluster
from worldstack.config.losses import CONSENTED
from worldstack.config.project import Project
from worldstack.config.record import Record
from worldstack.errors import WorldstackError, redact
from worldstack.k8s.objects import OWNER_LABEL


def preview(project: Project, stack: str, *, destroy: bool = False) -> Preview:
    """A real Pulumi preview, in the game's terms. What would stop `up` is in the result, not raised."""
    pulumi_stack = engine.open_stack(project, stack)
    warnings: dict[str, None] = {}
    run, refusals = engine.Run(lambda _: None, lambda message: warnings.setdefault(redact(message))), []
    try:
        with engine.explained(run):
            if destroy:
                _ignore_protection(pulumi_stack)
            (pulumi_stack.preview_destroy if destroy else pulumi_stack.preview)(on_event=run.on_event, color="never")
    except WorldstackError as error:
        refusals = [str(error)]
    losses = [each.removeprefix(CONSENTED) for each in warnings if each.startswith(CONSENTED)]
    unchecked = [each for each in warnings if each.startswith("Could not check")]
    others = [each for each in warnings if each not in unchecked and not each.startswith(CONSENTED)]
    return Preview(stack, changes_of(_steps(run)), losses, refusals, unchecked, others)


def up(project: Project, stack: str, report: Report = print) -> dict[str, str]:
    """Deploy, and return each instance's URL."""
    return engine.up(engine.open_stack(project, stack), report)


def destroy(
    project: Project, stack: str, report: Report = print, *, ignore_protect: bool = False, timeout: float = 300
) -> None:
    """Remove all that the stack made. It stays in the backend, empty. `timeout` bounds the wait for its namespace."""
    pulumi_stack = engine.open_stack(project, stack)
    outputs = engine.outputs(pulumi_stack)
    record = Record.from_output(outputs.get("attempt"), stack)
    if record:
        cluster = Cluster(record.context)
        if is_same_cluster(fingerprint(cluster, record.namespace), outputs.get("cluster", {})) is False:
            raise WorldstackError(
                f"Stack {stack} was created on another cluster than the one {cluster.name} now reaches."
            )
        if record.protected and not ignore_protect:
            raise WorldstackError(
                f"Stack {stack} is protected, and this ends all its worlds. To consent, pass --ignore-protect."
            )
    if ignore_protect:
        _ignore_protection(pulumi_stack)
    kept_back = [each["urn"] for each in _resources(pulumi_stack) if each["type"] == "kubernetes:core/v1:Namespace"]
    if record and kept_back:
        # The namespace goes apart, since Pulumi would wait on a stuck one for as long as it liked.
        _destroy(pulumi_stack, report, PULUMI_OPTION_EXCLUDE=",".join(kept_back))
        remove_namespace(Cluster(record.context), record.namespace, record.owner_label, timeout)
    _destroy(pulumi_stack, report)


def _destroy(stack: auto.Stack, report: Report, **variables: str) -> None:
    """`variables` give the flags that the Automation API has no argument for."""
    usual = stack.workspace.env_vars
    stack.workspace.env_vars = {**usual, **variables}
    try:
        with engine.explained(run := engine.Run(report)):
            stack.destroy(on_event=run.on_event, color="never", show_secrets=False)
    finally:
        stack.workspace.env_vars = usual


def remove_namespace(cluster: Cluster, name: str, owner: str, timeout: float) -> None:
    namespace, deadline = (
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}},
        time.monotonic() + timeout,
    )
    while (live := cluster.get(namespace)) and live["metadata"].get("labels", {}).get(OWNER_LABEL) == owner:
        if "deletionTimestamp" not in live["metadata"]:
            cluster.delete(namespace)
        elif time.monotonic() > deadline:
            reasons = [each["message"] for each in live["status"].get("conditions", []) if each["status"] == "True"]
            raise WorldstackError(
                f'Namespace "{name}" is still being deleted after {timeout:.0f} s. {" ".join(reasons)}'
            )
        time.sleep(0.25)


def _resources(stack: auto.Stack) -> list[dict[str, str]]:
    return list((stack.export_stack().deployment or {}).get("resources") or [])


def _ignore_protection(stack: auto.Stack) -> None:
    stack.workspace.env_vars = {**stack.workspace.env_vars, "PULUMI_OPTION_IGNORE_PROTECT": "true"}


def _steps(run: engine.Run) -> Iterator[Step]:
    for step in run.steps:
        if step.type.startswith("kubernetes:") and step.op.value in ("create", "update", "replace", "delete"):
            old, new = (dict(state.inputs) if state and state.inputs else None for state in (step.old, step.new))
            yield Step(old, None if step.op.value == "delete" else new, is_replaced=step.op.value == "replace")
