"""Previewing, deploying and destroying a stack."""

from collections.abc import Iterator

from worldstack.automation.pulumi import deferred_state, engine
from worldstack.automation.pulumi.events import Report, Run, pulumi_errors
from worldstack.cluster.checks import fingerprint, is_same_cluster
from worldstack.cluster.client import Cluster
from worldstack.cluster.namespaces import remove_namespace
from worldstack.errors import WorldstackError, redact
from worldstack.history.changes import ROUTE_KINDS, Preview, Step, changes_of
from worldstack.history.losses import CONSENTED
from worldstack.history.record import FOUNDATION_ONLY, Record
from worldstack.inputs.project import Project
from worldstack.k8s.objects import INSTANCE_LABEL

_HOLD_NO_DATA = ("shard", "service", "CronJob", "Service", *ROUTE_KINDS)


def preview(project: Project, stack: str, *, destroy: bool = False) -> Preview:
    """A real Pulumi preview, in the game's terms. What would stop `up` is in the result, not raised."""
    pulumi_stack = engine.open_stack(project, stack)
    warnings: dict[str, None] = {}
    run, refusals = Run(lambda _: None, lambda message: warnings.setdefault(redact(message))), []
    # A preview saves nothing, but would still serialise the whole state at every step.
    switches = {"PULUMI_SKIP_CHECKPOINTS": "true", "PULUMI_OPTION_IGNORE_PROTECT": str(destroy).lower()}
    try:
        with pulumi_errors(run), engine.variables(pulumi_stack, **switches):
            if destroy:
                pulumi_stack.preview_destroy(on_event=run.on_event, color="never")
            else:
                pulumi_stack.preview(
                    on_event=run.on_event, color="never", refresh=deferred_state.is_stale(pulumi_stack)
                )
    except WorldstackError as error:
        refusals = [str(error)]
    losses = [each.removeprefix(CONSENTED) for each in warnings if each.startswith(CONSENTED)]
    unchecked = [each for each in warnings if each.startswith("Could not check")]
    others = [each for each in warnings if each not in unchecked and not each.startswith(CONSENTED)]
    labels = (each.old.inputs["metadata"].get("labels", ()) for each in run.steps if each.old and each.old.inputs)
    is_first = not refusals and not any(INSTANCE_LABEL in each for each in labels)
    return Preview(stack, changes_of(list(_steps(run))), losses, refusals, unchecked, others, is_first)


def up(project: Project, stack: str, report: Report = print, *, previewed: Preview | None = None) -> dict[str, str]:
    """Deploy, and return each instance's URL. It previews first, unless given a preview that was just made."""
    found = previewed or preview(project, stack)
    if found.refusals:
        raise WorldstackError("\n".join(found.refusals))
    pulumi_stack = engine.open_stack(project, stack)
    was_stale = deferred_state.is_stale(pulumi_stack)
    is_large = sum(len(each.names) for each in found.changes if each.what == "shard") >= deferred_state.LARGE_RUN
    if is_large and found.is_first:
        with engine.variables(pulumi_stack, **{FOUNDATION_ONLY: "true"}):
            engine.up(pulumi_stack, report, refresh=was_stale)
    is_safe = found.is_first or all(each.what in _HOLD_NO_DATA for each in found.changes)
    with deferred_state.saving_at_end(pulumi_stack, skip=is_large and is_safe, was_stale=was_stale):
        urls = engine.up(pulumi_stack, report, refresh=was_stale)
        if was_stale and (record := Record.from_output(engine.outputs(pulumi_stack)["record"], stack)):
            deferred_state.warn_of_leftovers(pulumi_stack, record)
    return urls


def destroy(
    project: Project, stack: str, report: Report = print, *, ignore_protect: bool = False, timeout: float = 300
) -> None:
    """Remove all that the stack made. It stays in the backend, empty. `timeout` bounds the wait for its namespace."""
    pulumi_stack = engine.open_stack(project, stack)
    outputs = engine.outputs(pulumi_stack)
    if not (record := Record.from_output(outputs.get("attempt"), stack)):
        return engine.destroy(pulumi_stack, report)
    cluster = Cluster(record.context)
    if is_same_cluster(fingerprint(cluster, record.namespace), outputs.get("cluster", {})) is False:
        raise WorldstackError(f"Stack {stack} was created on another cluster than the one {cluster.name} now reaches.")
    if record.protected and not ignore_protect:
        raise WorldstackError(
            f"Stack {stack} is protected, and this ends all its worlds. To consent, pass --ignore-protect."
        )
    was_stale, is_large = deferred_state.is_stale(pulumi_stack), len(record.images) >= deferred_state.LARGE_RUN
    with (
        engine.variables(pulumi_stack, PULUMI_OPTION_IGNORE_PROTECT=str(ignore_protect).lower()),
        deferred_state.saving_at_end(pulumi_stack, skip=is_large, was_stale=was_stale),
    ):
        # The namespace goes apart, since Pulumi would wait on a stuck one for as long as it liked.
        urns = [each["urn"] for each in engine.resources(pulumi_stack) if each["type"].endswith("/v1:Namespace")]
        if urns:
            with engine.variables(pulumi_stack, PULUMI_OPTION_EXCLUDE=",".join(urns)):
                engine.destroy(pulumi_stack, report)
            remove_namespace(cluster, record.namespace, record.owner_label, timeout)
        engine.destroy(pulumi_stack, report)
        return deferred_state.warn_of_leftovers(pulumi_stack, record) if was_stale else None


def _steps(run: Run) -> Iterator[Step]:
    for step in run.steps:
        if step.op.value in ("create", "update", "replace", "delete"):
            old, new = (dict(state.inputs) if state and state.inputs else None for state in (step.old, step.new))
            yield Step(old, None if step.op.value == "delete" else new, is_replaced=step.op.value == "replace")
