"""Previewing, deploying and destroying a stack."""

from collections.abc import Iterable
from dataclasses import replace

from worldstack.automation.images.build import build_images, buildable
from worldstack.automation.images.tags import warn_of_missing, with_tag
from worldstack.automation.pulumi import deferred_state, engine
from worldstack.automation.pulumi.command import Stack
from worldstack.automation.pulumi.events import Run
from worldstack.automation.pulumi.runtime import WITHOUT_INSTANCES, Findings
from worldstack.cluster.api.client import ApiError, Cluster, UnreachableError
from worldstack.cluster.api.keeper_status import running_pod
from worldstack.cluster.api.pods import PodIndex
from worldstack.cluster.apply.namespaces import remove_namespace
from worldstack.cluster.checks.missing import lost_claims, missing_objects, replace_substitute, retained_volumes
from worldstack.cluster.checks.preflight import fingerprint, is_same_cluster
from worldstack.errors import UncheckedWarning, WorldstackError, warn, warnings_to
from worldstack.field_paths import value_at, with_value
from worldstack.history.changes import ROUTE_KINDS, Change, Preview, Step, changes_of
from worldstack.history.record import Record
from worldstack.inputs.project import Project
from worldstack.inputs.sources import stack_documents
from worldstack.k8s.game.migrations import is_migration
from worldstack.k8s.objects.common import INSTANCE_LABEL, Manifest, key_of
from worldstack.planning.plan import Plan, plan_for_any_tag
from worldstack.progress import Report
from worldstack.redaction import redact

_HOLD_NO_DATA = ("shard", "service", "migration", "Namespace", "ConfigMap", "CronJob", "Service", *ROUTE_KINDS)
_SHARD_IMAGE = ("spec", "template", "spec", "containers", "shard", "image")
_OLD_PROGRAM = (
    "It is not worldstack's `program`, or its virtualenv has an older worldstack, which `pulumi install` mends."
)
_NO_FINDINGS = f"Could not check what this would lose: the project's program did not say. {_OLD_PROGRAM}"


def preview(project: Project, stack: str, *, destroy: bool = False, tag: str | None = None) -> Preview:
    """A real Pulumi preview, in the game's terms. What would stop `up` is in the result, not raised."""
    project = with_tag(project, stack, tag) if tag is not None else project
    pulumi_stack, logged = engine.open_stack(project, stack), list[str]()
    run, is_stale = Run(lambda _: None, logged.append), not destroy and deferred_state.is_stale(pulumi_stack)
    reported, refusals = engine.preview(pulumi_stack, run, destroy=destroy, refresh=is_stale)
    knows_losses = bool(reported or destroy or refusals)
    found = reported or Findings(losses=[], unchecked=[] if knows_losses else [_NO_FINDINGS], warnings=[])
    if stack in project.configs and not (destroy or refusals or found.reads_given_configs):
        refusals = [f"The project's program would deploy the stack's file, not what it was given. {_OLD_PROGRAM}"]
    with warnings_to(
        lambda said: (found.unchecked if isinstance(said, UncheckedWarning) else logged).append(str(said))
    ):
        warn_of_missing(_main_images(step.new for step in run.steps) - _main_images(run.existing))
    gone, notes = ([], []) if destroy or refusals else _gone(project, stack, run)
    if not (destroy or refusals):
        notes += _start_from_running_images(project, stack, run)
    planned = {key_of(step.manifest): step for step in run.steps}
    for each in gone:
        if wanted := planned.get(key_of(each), Step(each, each)).new:
            planned[key_of(each)] = Step(None, wanted)
    return Preview(
        stack,
        [Change("migration", (name,), "run") for name in [found.migration] if name]
        + changes_of(list(planned.values()) if gone else run.steps),
        found.losses,
        refusals,
        unchecked=list(dict.fromkeys(found.unchecked)),
        warnings=list(dict.fromkeys([*found.warnings, *map(redact, logged), *notes])),
        is_first=not refusals
        and not any(INSTANCE_LABEL in each["metadata"].get("labels", ()) for each in run.existing),
        knows_losses=knows_losses,
        gone=list(map(key_of, gone)),
    )


def _main_images(objects: Iterable[Manifest | None]) -> set[str]:
    """Of the shards, which is where a tag goes."""
    shards = [each for each in objects if each and INSTANCE_LABEL in each["metadata"].get("labels", ())]
    return {value_at(each, _SHARD_IMAGE) for each in shards} - {None}


def _gone(project: Project, stack: str, run: Run) -> tuple[list[Manifest], list[str]]:
    """What the state has and the cluster lacks, and what that means for the data."""
    stack_plan = _plan(project, stack)
    cluster = Cluster(stack_plan.sources.tier.context)
    try:
        gone = missing_objects(cluster, {key_of(each): each for each in run.existing}.values())
    except UnreachableError:  # The program has said so.
        return [], []
    if not (claims := [each["metadata"]["name"] for each in gone if each["kind"] == "PersistentVolumeClaim"]):
        return gone, []
    fate = (
        "comes back from the last backup" if stack_plan.game.has_backups else "starts empty: the stack has no backups"
    )
    return gone, [
        f"Volume {', '.join(claims)} is gone. What it held {fate}.",
        *retained_volumes(cluster, stack_plan.namespace),
    ]


def _start_from_running_images(project: Project, stack: str, run: Run) -> list[str]:
    """After a failed release, Pulumi's state has an image that does not run. Corrects the steps, and returns notes."""
    stack_plan, notes = _plan(project, stack), []
    cluster = Cluster(stack_plan.sources.tier.context)
    shards = [each for each in run.existing if each["kind"] == "Deployment" and INSTANCE_LABEL in _labels(each)]
    try:
        index = PodIndex(cluster.find("v1", "Pod", stack_plan.namespace, INSTANCE_LABEL) if shards else [])
    except (UnreachableError, ApiError):  # The program has said so.
        return []
    for shard in shards:
        own, declared = index.of(shard), value_at(shard, _SHARD_IMAGE)
        pod = running_pod(cluster, own) if len(own) > 1 else None
        if not (pod and declared) or (running := pod["spec"]["containers"][0]["image"]) == declared:
            continue
        name = _labels(shard)[INSTANCE_LABEL]
        notes.append(f"{name} runs {running}. The last deploy did not bring it to {declared}, and `status` says why.")
        corrected = with_value(shard, _SHARD_IMAGE, running)
        run.steps = [replace(step, old=corrected) if step.old is shard else step for step in run.steps]
    return notes


def _labels(manifest: Manifest) -> dict[str, str]:
    return dict(manifest["metadata"].get("labels", {}))


def _plan(project: Project, stack: str) -> Plan:
    with warnings_to(lambda _: None):  # The program has them.
        return plan_for_any_tag(project, stack)


def mend_claims(project: Project, stack: str) -> bool:
    """Before a refresh, which would take a StatefulSet's substitute for ours. Returns whether one is called for."""
    stack_plan = _plan(project, stack)
    cluster = Cluster(stack_plan.sources.tier.context)
    for claim in lost_claims(cluster, stack_plan.objects):
        replace_substitute(cluster, claim)
    return bool(missing_objects(cluster, (each for each in stack_plan.objects if not is_migration(each))))


def up(
    project: Project, stack: str, report: Report = print, *, previewed: Preview | None = None, tag: str | None = None
) -> dict[str, str]:
    """Deploy, and return the URLs. It previews first, unless given a preview that was just made."""
    project = with_tag(project, stack, tag) if tag is not None else project
    found = previewed or preview(project, stack)
    return deploy_previewed(project, engine.open_stack(project, stack), found, report, was_shown=bool(previewed))


def deploy_previewed(
    project: Project, stack: Stack, found: Preview, report: Report, was_shown: bool = True
) -> dict[str, str]:
    require_allowed(found)
    shown = {*found.warnings, *found.unchecked} if was_shown else set()
    run = Run(report, lambda message: None if message in shown else warn(message))
    if found.gone:
        mend_claims(project, stack.name)
    return deploy(stack, run, found, refresh=bool(found.gone))


def require_allowed(found: Preview) -> Preview:
    if found.refusals:
        raise WorldstackError("\n".join(found.refusals))
    return found


def start(project: Project, stack: str, report: Report = print) -> dict[str, str]:
    """Build and load the images, deploy the stack, and return each instance's URL."""
    sources = buildable(project, stack)
    engine.open_stack(project, stack, create=True)  # A missing login is told before the slow part.
    build_images(sources, report)
    return deploy_built(project, stack, report)


def deploy_built(project: Project, stack: str, report: Report) -> dict[str, str]:
    report(f"Deploying stack {stack}")
    mend_claims(project, stack)
    # What was built takes the place of a tag that the stack remembers. And objects on a laptop get deleted by hand.
    project = project.with_config(stack, stack_documents(project, stack)[0] | {"given_tag": None})
    return deploy(engine.open_stack(project, stack), Run(report), refresh=True)


def deploy(stack: Stack, run: Run, previewed: Preview | None = None, *, refresh: bool = False) -> dict[str, str]:
    """Every deploy goes through here. A preview that shows a large run to be safe lets it save its state only once."""
    was_stale, found = deferred_state.is_stale(stack), previewed or Preview(stack.name)
    is_large = sum(len(each.names) for each in found.changes if each.what == "shard") >= deferred_state.LARGE_RUN
    if is_large and found.is_first:  # Volumes and passwords come first, in a run that saves each step.
        with engine.variables(stack, **{WITHOUT_INSTANCES: "true"}):
            engine.up(stack, run, refresh=refresh or was_stale)
    is_safe = found.is_first or all(each.what in _HOLD_NO_DATA for each in found.changes)
    with deferred_state.saving_at_end(stack, skip=is_large and is_safe, was_stale=was_stale):
        outputs = engine.up(stack, run, refresh=refresh or was_stale)
        if was_stale and (record := Record.from_output(outputs.get("record"), stack.name)):
            deferred_state.warn_of_leftovers(stack, record)
    return dict(outputs["urls"])


def destroy(
    project: Project, stack: str, report: Report = print, *, ignore_protect: bool = False, timeout: float = 300
) -> None:
    """Remove all that the stack made. It stays in the backend, empty. `timeout` bounds the wait for its namespace."""
    pulumi_stack = engine.open_stack(project, stack)
    outputs = engine.outputs(pulumi_stack)
    if not (record := Record.from_output(outputs.get("attempt") or outputs.get("record"), stack)):
        return engine.destroy(pulumi_stack, report, ignore_protect=ignore_protect)
    cluster = Cluster(record.context)
    if is_same_cluster(fingerprint(cluster, record.namespace), outputs.get("cluster", {})) is False:
        raise WorldstackError(f"Stack {stack} was created on another cluster than the one {cluster.name} now reaches.")
    if record.protected and not ignore_protect:
        raise WorldstackError(
            f"Stack {stack} is protected, and this ends all its worlds. To consent, pass --ignore-protect."
        )
    was_stale, is_large = deferred_state.is_stale(pulumi_stack), len(record.images) >= deferred_state.LARGE_RUN
    with deferred_state.saving_at_end(pulumi_stack, skip=is_large, was_stale=was_stale):
        # The namespace goes apart, since Pulumi would wait on a stuck one for as long as it liked.
        if urns := [each["urn"] for each in engine.resources(pulumi_stack) if each["type"].endswith("/v1:Namespace")]:
            engine.destroy(pulumi_stack, report, ignore_protect=ignore_protect, exclude=urns)
            remove_namespace(cluster, record.namespace, record.owner_label, timeout)
        engine.destroy(pulumi_stack, report, ignore_protect=ignore_protect)
        if was_stale:
            deferred_state.warn_of_leftovers(pulumi_stack, record)
    for volume in retained_volumes(cluster, record.namespace):
        warn(volume)
    if record.has_backups:
        warn(f"The backups of stack {stack} stay in their store. If it is deployed again, it starts from them.")
    return None
