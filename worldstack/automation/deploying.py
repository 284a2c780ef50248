"""Deploying a stack."""

from worldstack.automation.images.build import build_images, buildable
from worldstack.automation.images.tags import with_tag
from worldstack.automation.previewing import preview_target, require_allowed
from worldstack.automation.pulumi import deferred_state, engine
from worldstack.automation.pulumi.command import Stack
from worldstack.automation.pulumi.events import Run
from worldstack.automation.shortcut import update_changed
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.checks.missing import missing_objects, placeholder_claims, recreate_claim
from worldstack.cluster.rollout.recovery import require_backups
from worldstack.errors import WorldstackError, warn
from worldstack.history.previews import Preview
from worldstack.history.routes import ROUTE_KINDS
from worldstack.history.stored import load_history
from worldstack.inputs.project import Project
from worldstack.inputs.request import Request
from worldstack.k8s.objects.jobs import runs_before_rollout
from worldstack.planning.plan import Plan
from worldstack.planning.target import Target
from worldstack.progress import Report

_HOLD_NO_DATA = ("shard", "service", "migration", "Namespace", "ConfigMap", "CronJob", "Service", *ROUTE_KINDS)


def up(
    project: Project, stack: str, report: Report = print, *, previewed: Preview | None = None, tag: str | None = None
) -> dict[str, str]:
    """Deploy, and return the URLs. It previews first, unless it is given a preview that was just made."""
    target = Target(project, stack)
    if not previewed:
        target = with_tag(target, tag)
        return deploy_previewed(target, preview_target(target), report, was_shown=False)
    if not previewed.given_tag:
        return deploy_previewed(with_tag(target, tag), previewed, report)
    if tag not in (None, previewed.given_tag.tag):
        raise WorldstackError(f"The preview is of tag {previewed.given_tag.tag}, not {tag}. Nothing was changed.")
    return deploy_previewed(target.with_request(given_tag=previewed.given_tag), previewed, report)


def start(project: Project, stack: str, report: Report = print) -> dict[str, str]:
    """Build and load the images, deploy the stack, and return each instance's URL."""
    sources = buildable(project, stack)
    engine.open_stack(project, stack, create=True)  # A missing login is told before the slow part.
    build_images(sources, report)
    return deploy_built(project, stack, report)


def deploy_built(project: Project, stack: str, report: Report) -> dict[str, str]:
    report(f"Deploying stack {stack}")
    target = Target(project, stack, Request(forget_given_tag=True))
    if target.sources.tier.protected:
        return deploy_previewed(target, preview_target(target), report, was_shown=False)
    # It always refreshes, and asks no consent, since objects on a laptop get deleted by hand.
    target = target.with_request(may_lose_volumes=True)
    target = target.with_request(recreated_claims=recreate_claims(target.plan, report))
    return deploy(engine.open_stack(project, stack), target, Run(report), refresh=True)


def deploy_previewed(target: Target, found: Preview, report: Report, was_shown: bool = True) -> dict[str, str]:
    """Warnings that the user has just read in the preview are not given again."""
    require_allowed(found)
    shown = {*found.warnings, *found.unchecked} if was_shown else set()

    def warn_if_new(message: str) -> None:
        if message not in shown:
            warn(message)

    if found.gone:
        target = target.with_request(recreated_claims=recreate_claims(target.plan, report))
    stack = engine.open_stack(target.project, target.stack)
    return deploy(stack, target, Run(report, warn_if_new), found, refresh=bool(found.gone))


def deploy(
    stack: Stack, target: Target, run: Run, previewed: Preview | None = None, *, refresh: bool = False
) -> dict[str, str]:
    """Every deploy goes through here. If a preview shows that a large run is safe, it saves its state only once."""
    found = previewed or Preview(target.stack)
    was_stale = deferred_state.is_stale(stack)
    refresh = refresh or was_stale
    instances = sum(len(change.names) for change in found.changes if change.what == "shard")
    left_out = None if refresh else found.left_out
    is_large = instances >= deferred_state.LARGE_RUN or bool(left_out)
    if is_large and found.is_first:  # Volumes and passwords come first, in a run that saves after each step.
        engine.up(stack, target.with_request(without_instances=True), run, refresh=refresh)

    makes_no_data = found.is_first or all(change.what in _HOLD_NO_DATA for change in found.changes)
    with deferred_state.saving_state(stack, only_at_end=is_large and makes_no_data, was_stale=was_stale):
        if left_out:
            outputs = update_changed(stack, target, left_out, run)
        else:
            outputs = engine.up(stack, target, run, refresh=refresh)
        if was_stale and (record := load_history(outputs, target.stack).record):
            deferred_state.warn_of_leftovers(stack, record)
    return dict(outputs["urls"])


def recreate_claims(plan: Plan, report: Report) -> list[str]:
    """Returns their names. This must come before a refresh, which would take a placeholder for our claim."""
    cluster = Cluster(plan.sources.tier.context)
    claims = placeholder_claims(cluster, plan.objects)
    names = [claim["metadata"]["name"] for claim in claims]
    require_backups(cluster, plan, names, report)  # Their pods start at once.
    for claim in claims:
        recreate_claim(cluster, claim)
    return names


def has_missing_objects(plan: Plan) -> bool:
    objects = [each for each in plan.objects if not runs_before_rollout(each)]
    return bool(missing_objects(Cluster(plan.sources.tier.context), objects))
