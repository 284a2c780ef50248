"""A real Pulumi preview, told in the game's terms."""

from collections.abc import Container, Iterable
from dataclasses import replace

from worldstack.automation.estate import read_history
from worldstack.automation.images.tags import warn_of_missing, with_tag
from worldstack.automation.pulumi import deferred_state, engine
from worldstack.automation.pulumi.events import Run
from worldstack.automation.shortcut import preview_changed
from worldstack.cluster.api.client import ApiError, Cluster, UnreachableError
from worldstack.cluster.api.keeper_status import running_pod
from worldstack.cluster.api.pods import PodIndex
from worldstack.cluster.checks.missing import missing_objects
from worldstack.cluster.checks.room import read_room
from worldstack.cluster.rollout.readiness import WORKLOAD_KINDS
from worldstack.cluster.rollout.rehearsals import try_out
from worldstack.errors import (
    UncheckedWarning,
    WorldstackError,
    WorldstackWarning,
    collected_warnings,
    could_not_check,
    warn,
)
from worldstack.field_paths import value_at, with_value
from worldstack.history.changes import Change, Step, changes_of
from worldstack.history.checks.room import shortages
from worldstack.history.previews import Preview
from worldstack.history.requests import requests_change
from worldstack.inputs.project import Project
from worldstack.k8s.objects.common import (
    INSTANCE_LABEL,
    SLEEP_LABEL,
    Manifest,
    is_asleep,
    key_of,
    may_sleep,
    starts_asleep,
)
from worldstack.planning.plan import Plan
from worldstack.planning.plan import plan as plan_of
from worldstack.planning.target import Target
from worldstack.redaction import redact

_SHARD_IMAGE = ("spec", "template", "spec", "containers", "shard", "image")


def preview(
    project: Project, stack: str, *, destroy: bool = False, tag: str | None = None, rehearse: bool = False
) -> Preview:
    """Say what `up` or `destroy` would do. What would stop it is in the result, and is not raised.

    With `rehearse`, each new release is also rehearsed, in the stack's own namespace.
    """
    if destroy:
        return _preview_destroy(project, stack)
    with collected_warnings() as warnings:
        target = with_tag(Target(project, stack), tag)
    found = replace(preview_target(target), given_tag=target.request.given_tag)
    if rehearse and not found.refusals:
        found = with_rehearsals(found, _plan_with_remembered_tag(target))
    return _with_warnings(found, warnings)


def with_rehearsals(found: Preview, plan: Plan) -> Preview:
    notes: list[str] = []
    refusals = []
    with collected_warnings() as warnings:
        try:
            try_out(Cluster(plan.sources.tier.context), plan.parts["game"], notes.append)
        except (UnreachableError, ApiError) as error:
            could_not_check(f"the release in a rehearsal. {error}")
        except WorldstackError as error:
            refusals.append(str(error))
    is_unrehearsed = any(isinstance(each, UncheckedWarning) for each in warnings)
    may_hide_a_loss = found.may_hide_a_loss or (is_unrehearsed and plan.sources.tier.protected)
    found = replace(found, refusals=refusals, rehearsals=notes, may_hide_a_loss=may_hide_a_loss)
    return _with_warnings(found, warnings)


def preview_target(target: Target) -> Preview:
    pulumi_stack = engine.open_stack(target.project, target.stack)
    run = _silent_run()
    left_out = preview_changed(pulumi_stack, target, run)
    if not left_out:
        run = _silent_run()
        try:
            engine.preview(pulumi_stack, target, run, refresh=deferred_state.is_stale(pulumi_stack))
        except WorldstackError as error:
            return _preview_of(target.stack, run, run.steps, refusal=error)

    cluster = Cluster(target.sources.tier.context)
    with collected_warnings() as warnings:
        warn_of_missing(_shard_images(step.new for step in run.steps) - _shard_images(run.existing))
        gone = _gone_objects(cluster, run.existing)
        steps = _with_recreations(_from_running_images(cluster, target.plan, run.existing, run.steps), gone)
        sleepers = _sleepers(cluster, target.plan, run.existing)
        _warn_of_shortages(cluster, target.plan, steps, sleepers)
    found = _preview_of(target.stack, run, steps, asleep=[_instance_of(each) or "" for each in sleepers])
    requests = requests_change(run.existing, run.steps)
    found = replace(found, requests=requests if requests.is_any else None)
    # An update that excludes resources deletes nothing that they depend on, and gives them no new dependency.
    if run.only_updates and not gone:
        found = replace(found, left_out=left_out)
    return _with_warnings(replace(found, gone=[key_of(each) for each in gone]), warnings)


def require_allowed(found: Preview) -> Preview:
    if found.refusals:
        raise WorldstackError("\n".join(found.refusals))
    return found


def _plan_with_remembered_tag(target: Target) -> Plan:
    record = read_history(target.project, target.stack).record
    with collected_warnings():  # The program has given them.
        return plan_of(target.sources.remembering(record.given_tag if record else None))


def _preview_destroy(project: Project, stack: str) -> Preview:
    pulumi_stack = engine.open_stack(project, stack)
    run = _silent_run()
    try:
        engine.preview_destroy(pulumi_stack, run)
    except WorldstackError as error:
        return _preview_of(stack, run, run.steps, refusal=error)
    return _preview_of(stack, run, run.steps)


def _silent_run() -> Run:
    return Run(report=lambda _: None, on_warning=lambda _: None)


def _preview_of(
    stack: str, run: Run, steps: list[Step], refusal: WorldstackError | None = None, asleep: Container[str] = ()
) -> Preview:
    changes = changes_of(steps, asleep)
    if run.migration:
        changes.insert(0, Change("migration", (run.migration,), "run"))
    return Preview(
        stack,
        changes,
        losses=run.losses,
        refusals=[str(refusal)] if refusal else [],
        unchecked=_distinct(run.unchecked),
        may_hide_a_loss=run.may_hide_a_loss,
        warnings=_distinct(redact(each) for each in run.warnings),
        is_first=not refusal and not any(_instance_of(each) for each in run.existing),
    )


def _with_warnings(found: Preview, warnings: list[WorldstackWarning]) -> Preview:
    unchecked = [str(each) for each in warnings if isinstance(each, UncheckedWarning)]
    others = [str(each) for each in warnings if not isinstance(each, UncheckedWarning)]
    return replace(found, unchecked=_distinct(found.unchecked + unchecked), warnings=_distinct(found.warnings + others))


def _distinct(messages: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(messages))


def _instance_of(manifest: Manifest) -> str | None:
    instance: str | None = manifest["metadata"].get("labels", {}).get(INSTANCE_LABEL)
    return instance


def _shard_images(objects: Iterable[Manifest | None]) -> set[str]:
    shards = [each for each in objects if each and _instance_of(each)]
    return {value_at(each, _SHARD_IMAGE) for each in shards} - {None}


def _gone_objects(cluster: Cluster, existing: list[Manifest]) -> list[Manifest]:
    """What Pulumi's state has and the cluster lacks."""
    try:
        return missing_objects(cluster, {key_of(each): each for each in existing}.values())
    except UnreachableError:  # The program has said so.
        return []


def _sleepers(cluster: Cluster, plan: Plan, existing: list[Manifest]) -> list[Manifest]:
    """The live Deployments of the instances that sleep now."""
    if not any(map(may_sleep, existing)):
        return []
    try:
        return list(filter(is_asleep, cluster.find("apps/v1", "Deployment", plan.namespace, SLEEP_LABEL)))
    except (UnreachableError, ApiError):  # The program has said so.
        return []


def _warn_of_shortages(cluster: Cluster, plan: Plan, steps: list[Step], sleepers: list[Manifest]) -> None:
    """It is no refusal, since an autoscaler may add a node."""
    changed = [step for step in steps if step.new and step.kind in WORKLOAD_KINDS]
    asleep = set(map(key_of, sleepers))
    starting = {key_of(step.manifest) for step in changed if _starts_pods(step, key_of(step.manifest) in asleep)}
    if not starting or cluster.was_unreachable:
        return
    for shortage in shortages(plan.objects, starting, read_room(cluster, plan.namespace)):
        warn(shortage)


def _starts_pods(step: Step, sleeps_now: bool) -> bool:
    if sleeps_now and may_sleep(step.manifest):
        return False
    if not step.old and starts_asleep(step.manifest):
        return False
    paths = [("spec", "template"), ("spec", "replicas")]
    return any(value_at(step.old, path) != value_at(step.new, path) for path in paths)


def _with_recreations(steps: list[Step], gone: list[Manifest]) -> list[Step]:
    """`up` creates each object that has gone, unless the run deletes it anyway."""
    if not gone:
        return steps
    planned = {key_of(step.manifest): step for step in steps}
    for manifest in gone:
        key = key_of(manifest)
        wanted = planned[key].new if key in planned else manifest
        if wanted:
            planned[key] = Step(None, wanted)
    return list(planned.values())


def _from_running_images(cluster: Cluster, plan: Plan, existing: list[Manifest], steps: list[Step]) -> list[Step]:
    """After a failed release, Pulumi's state has an image that does not run. The steps start from the one that does."""
    shards = [each for each in existing if each["kind"] == "Deployment" and _instance_of(each)]
    if not shards:
        return steps
    try:
        index = PodIndex(cluster.find("v1", "Pod", plan.namespace, INSTANCE_LABEL))
    except (UnreachableError, ApiError):  # The program has said so.
        return steps

    for shard in shards:
        pods = index.of(shard)
        pod = running_pod(cluster, pods) if len(pods) > 1 else None
        declared = value_at(shard, _SHARD_IMAGE)
        if not pod or not declared:
            continue
        running = pod["spec"]["containers"][0]["image"]
        if running == declared:
            continue
        name = _instance_of(shard)
        warn(f"{name} runs {running}. The last deploy did not bring it to {declared}, and `status` says why.")
        corrected = with_value(shard, _SHARD_IMAGE, running)
        steps = [replace(step, old=corrected) if step.old is shard else step for step in steps]
    return steps
