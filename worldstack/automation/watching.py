"""Building and handing over again at each save of a file."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import watchfiles

from worldstack.automation.deploying import deploy_built, start
from worldstack.automation.images.build import build_images, buildable
from worldstack.automation.images.last_builds import LastBuilds
from worldstack.automation.images.outline import outline
from worldstack.automation.pulumi import deferred_state, engine
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.rollout.readiness import await_workloads
from worldstack.cluster.rollout.rehearsals import rehearse
from worldstack.errors import WorldstackError
from worldstack.inputs.project import Project
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.k8s.objects.declaration import MANAGER, without_seeds
from worldstack.k8s.objects.jobs import is_rehearsal
from worldstack.operations.deployed import Deployed
from worldstack.operations.keeper_client import keeper_client
from worldstack.placeholders import has_placeholder
from worldstack.planning.plan import Plan, plan
from worldstack.progress import Report


class _Build(NamedTuple):
    plan: Plan
    outline: str
    """Of the game's source. It is empty if a file was saved while the images were being built."""


def keep_started(project: Project, stack: str, report: Report, on_urls: Callable[[dict[str, str]], object]) -> None:
    """Never returns. A mistake is reported, and the game plays on until the next save."""
    sources = buildable(project, stack)
    code = sources.world_file.parent.resolve()
    saves = watchfiles.watch(*{project.root, code}, watch_filter=_is_source, rust_timeout=100, yield_on_timeout=True)
    next(saves)  # It watches from here, so a save during the first deploy is not missed.

    def built_from(before: str) -> _Build:
        return _Build(plan(buildable(project, stack)), before if outline(code) == before else "")

    before_start = _Build(plan(buildable(project, stack)), outline(code))
    builds = LastBuilds()
    with builds.noting(sources):
        on_urls(start(project, stack, report))
    deployed: _Build | None = built_from(before_start.outline)
    if deployed and _inputs_other_than_code(deployed.plan) != _inputs_other_than_code(before_start.plan):
        deployed = None  # A file was saved during the first deploy, which may or may not have read it.

    report("Watching for changes")
    for saved in saves:
        if not saved:
            continue
        began = time.monotonic()
        try:
            before_build = outline(code)
            sources = buildable(project, stack)
            with builds.noting(sources) as current:
                build_images(sources, report, current)
            wanted = built_from(before_build)
            last, deployed = deployed, None  # If this fails half way, what runs is unknown.
            is_handed_over = last and _hand_over(last, wanted, report)
            if not is_handed_over:
                on_urls(deploy_built(project, stack, report))
            deployed = wanted
            report(f"Up to date, in {time.monotonic() - began:.1f} s")
            if last and is_handed_over and _has_same_outline(last, wanted):
                _copy_descriptions(last.plan, wanted.plan)
        except WorldstackError as error:
            report(str(error))


def _is_source(change: watchfiles.Change, path: str) -> bool:
    suffixes = (".go", ".mod", ".sum", ".toml", ".yaml", ".yml", ".py")
    return path.endswith(suffixes) and ".pulumi" not in Path(path).parts and watchfiles.DefaultFilter()(change, path)


def _hand_over(before: _Build, after: _Build, report: Report) -> bool:
    """If only images are new, apply those Deployments as Pulumi would, which saves a whole run of it."""
    known = {key_of(each): each for each in before.plan.objects}
    changed = [each for each in after.plan.objects if known.get(key_of(each)) != each and not is_rehearsal(each)]
    is_only_code = _inputs_other_than_code(before.plan) == _inputs_other_than_code(after.plan)
    if not is_only_code or not all(map(_is_plain_deployment, changed)):
        return False
    if changed:
        sources = after.plan.sources
        cluster = Cluster(sources.tier.context)
        if not _has_same_outline(before, after):
            rehearse(cluster, after.plan.parts["game"], report)
        stack = engine.open_stack(sources.project, sources.name)
        if not deferred_state.is_stale(stack):
            deferred_state.mark_stale(stack)
        for workload in changed:
            cluster.apply(workload, MANAGER)
        await_workloads(cluster, changed, report=report)
    return True


def _has_same_outline(before: _Build, after: _Build) -> bool:
    return bool(before.outline) and before.outline == after.outline


def _copy_descriptions(before: Plan, after: Plan) -> None:
    """An image that was not rehearsed has the components of the one before it."""
    if not after.game.has_rehearsal:
        return
    with keeper_client(Deployed(after)) as keeper:
        for shard in after.world.shards:
            old, new = before.game.images[shard.id], after.game.images[shard.id]
            if old != new:
                keeper.note_same_components(shard.id, old, new)


def _inputs_other_than_code(stack: Plan) -> object:
    sources = stack.sources
    return (
        sources.config,
        sources.tier,
        sources.world,
        sources.extra_objects,
        [each.text for each in sources.transforms],
    )


def _is_plain_deployment(manifest: Manifest) -> bool:
    has_seeds = without_seeds(manifest) != manifest
    return manifest["kind"] == "Deployment" and not has_seeds and not has_placeholder(str(manifest))
