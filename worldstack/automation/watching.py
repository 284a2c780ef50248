"""Building and handing over again at each save of a file."""

import time
from collections.abc import Callable
from pathlib import Path

import watchfiles

from worldstack.automation.deploying import deploy_built, start
from worldstack.automation.images.build import build_images, buildable
from worldstack.automation.pulumi import deferred_state, engine
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.rollout.readiness import await_workloads
from worldstack.errors import WorldstackError
from worldstack.inputs.project import Project
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.k8s.objects.declaration import MANAGER, seeded_paths
from worldstack.placeholders import has_placeholder
from worldstack.planning.plan import Plan, plan
from worldstack.progress import Report


def keep_started(project: Project, stack: str, report: Report, on_urls: Callable[[dict[str, str]], object]) -> None:
    """Never returns. A mistake is reported, and the game plays on until the next save."""
    sources = buildable(project, stack)
    folders = {project.root, sources.world_file.parent.resolve()}
    saves = watchfiles.watch(*folders, watch_filter=_is_source, rust_timeout=100, yield_on_timeout=True)
    next(saves)  # It watches from here, so a save during the first deploy is not missed.
    before_start = plan(buildable(project, stack))
    on_urls(start(project, stack, report))
    deployed: Plan | None = plan(buildable(project, stack))
    if deployed and _apart_from_code(deployed) != _apart_from_code(before_start):
        deployed = None  # A file was saved during the first deploy, which may or may not have read it.

    report("Watching for changes")
    for saved in saves:
        if not saved:
            continue
        began = time.monotonic()
        try:
            build_images(buildable(project, stack), report)
            wanted = plan(buildable(project, stack))
            last, deployed = deployed, None  # If this fails half way, what runs is unknown.
            if not (last and _hand_over(last, wanted)):
                on_urls(deploy_built(project, stack, report))
            deployed = wanted
            report(f"Up to date, in {time.monotonic() - began:.1f} s")
        except WorldstackError as error:
            report(str(error))


def _is_source(change: watchfiles.Change, path: str) -> bool:
    suffixes = (".go", ".mod", ".sum", ".toml", ".yaml", ".yml", ".py")
    return path.endswith(suffixes) and ".pulumi" not in Path(path).parts and watchfiles.DefaultFilter()(change, path)


def _hand_over(before: Plan, after: Plan) -> bool:
    """If only images are new, apply those Deployments as Pulumi would, which saves a whole run of it."""
    known = {key_of(each): each for each in before.objects}
    changed = [each for each in after.objects if known.get(key_of(each)) != each]
    is_only_code = _apart_from_code(before) == _apart_from_code(after)
    if not is_only_code or not all(map(_is_plain_deployment, changed)):
        return False
    if changed:
        deferred_state.mark_stale(engine.open_stack(after.sources.project, after.sources.name))
        cluster = Cluster(after.sources.tier.context)
        for workload in changed:
            cluster.apply(workload, MANAGER)
        await_workloads(cluster, changed)
    return True


def _apart_from_code(stack: Plan) -> object:
    sources = stack.sources
    return (
        sources.config,
        sources.tier,
        sources.world,
        sources.extra_objects,
        [each.text for each in sources.transforms],
    )


def _is_plain_deployment(manifest: Manifest) -> bool:
    return manifest["kind"] == "Deployment" and not seeded_paths(manifest) and not has_placeholder(str(manifest))
