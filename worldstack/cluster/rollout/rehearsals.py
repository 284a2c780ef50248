"""Running the rehearsals of a stack's new releases. Each function takes the game's objects, as the plan has them."""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import ApiError, Cluster, in_parallel
from worldstack.cluster.api.logs import secret_values, unredacted_lines
from worldstack.cluster.rollout.jobs import CannotStartError, await_job, delete_job, describe_failure, give_owner
from worldstack.errors import could_not_check, listed, refuse
from worldstack.history.checks.writers import variables_of
from worldstack.k8s.objects.common import (
    CHART_LABEL,
    COMPONENT_LABEL,
    INSTANCE_LABEL,
    OWNER_LABEL,
    PROJECT_LABEL,
    RELEASE_ANNOTATION,
    Manifest,
    key_of,
)
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.k8s.objects.jobs import REHEARSAL_COMPONENT, is_of, is_rehearsal, temporary_copy
from worldstack.k8s.objects.variables import INSTANCE_VARIABLE
from worldstack.k8s.rehearsal import variants
from worldstack.keeper.formats.rehearsal import RehearsalResult
from worldstack.progress import Report, ignore
from worldstack.redaction import redact


def rehearse(cluster: Cluster, objects: Sequence[Manifest], report: Report) -> None:
    """Run those that are due. Raises WorldstackError, with every reason, unless they all pass.

    The Jobs stay until the next rehearsal, for their logs.
    """
    jobs = _due(objects, _deployed_releases(cluster, objects))
    if not jobs:
        return
    labels = {COMPONENT_LABEL: REHEARSAL_COMPONENT, OWNER_LABEL: jobs[0]["metadata"]["labels"][OWNER_LABEL]}
    for earlier in cluster.find("batch/v1", "Job", jobs[0]["metadata"]["namespace"], pods.selector(labels)):
        cluster.delete(earlier, propagationPolicy="Background")

    def run(job: Manifest) -> RehearsalResult:
        try:
            return _run(cluster, job, report, owner=_network_policy(objects))
        except CannotStartError as error:
            delete_job(cluster, job)
            return RehearsalResult([str(error)])

    report(f"Rehearsing the release of {listed(_shards(jobs))}")
    _conclude(in_parallel(run, jobs), report, "The rehearsal failed, so nothing was rolled out")


def try_out(cluster: Cluster, objects: Sequence[Manifest], report: Report) -> None:
    """Run the rehearsals that a deploy would, and leave nothing of them in the cluster. Raises as `rehearse` does."""
    deployed = _deployed_releases(cluster, objects)
    jobs = _due(objects, deployed) if deployed else []  # A stack that is not deployed has no store to read.

    def run(job: Manifest) -> RehearsalResult:
        suffix = secrets.token_hex(3)
        # This checkout's keeper may not be the deployed one, and the deployed one may have no rehearsals.
        trial, code = variants.trial(job, objects, suffix)
        needed = [code, temporary_copy(_network_policy(objects), suffix)]
        with ExitStack() as cleanup:
            for manifest in (*needed, trial):
                cleanup.callback(cluster.delete, manifest, propagationPolicy="Background")
            return _run(cluster, trial, report, dependants=needed)

    try:
        results = in_parallel(run, jobs)
    except CannotStartError as error:  # A deploy may make what it lacks, such as a Secret.
        could_not_check(f"the release in a rehearsal. {error}")
        return
    _conclude(results, report, "The rehearsal failed")


def _deployed_releases(cluster: Cluster, objects: Sequence[Manifest]) -> dict[str, str]:
    """By instance. A Deployment is given a release's name only after its rehearsal has passed."""
    job = next(filter(is_rehearsal, objects), None)
    if not job:
        return {}
    of_instances = f"{OWNER_LABEL}={job['metadata']['labels'][OWNER_LABEL]},{INSTANCE_LABEL}"
    releases = {}
    for deployment in cluster.find("apps/v1", "Deployment", job["metadata"]["namespace"], of_instances):
        meta = deployment["metadata"]
        releases[meta["labels"][INSTANCE_LABEL]] = meta.get("annotations", {}).get(RELEASE_ANNOTATION, "")
    return releases


def _due(objects: Sequence[Manifest], deployed: dict[str, str]) -> list[Manifest]:
    due = []
    for job in filter(is_rehearsal, objects):
        release = job["metadata"]["annotations"][RELEASE_ANNOTATION]
        if any(deployed.get(instance) != release for instance in variants.instances_of(job)):
            due.append(job)
    return due


def _run(
    cluster: Cluster, job: Manifest, report: Report, owner: Manifest | None = None, dependants: Sequence[Manifest] = ()
) -> RehearsalResult:
    """If an image that saved a world has never been rehearsed, as after an upgrade, it is described first."""

    def run_once(job: Manifest) -> RehearsalResult:
        delete_job(cluster, job)
        for manifest in (*dependants, job):
            cluster.apply(manifest, MANAGER)
        for manifest in dependants:
            give_owner(cluster, manifest, job)
        if owner:
            give_owner(cluster, job, owner)
        return _await_result(cluster, job, report)

    result = run_once(job)
    images = set(result.undescribed)
    if "" in images:
        earlier_image = _image_without_keeper(cluster, job)
        job = variants.with_earlier_image(job, earlier_image)
        images.add(earlier_image)
    described = [image for image in sorted(images) if image and _describe(cluster, job, image)]
    return run_once(job) if described else result


def _image_without_keeper(cluster: Cluster, job: Manifest) -> str:
    """That of the Deployments which have run these worlds so far: ours, or the official chart's. It may be empty."""
    instances = variants.instances_of(job)
    labels = job["metadata"]["labels"]
    ours = cluster.find("apps/v1", "Deployment", job["metadata"]["namespace"], INSTANCE_LABEL)
    try:
        deployments = ours or cluster.find("apps/v1", "Deployment", None, CHART_LABEL)
    except ApiError:  # The refusal then asks for a consent.
        return ""
    images = set()
    for deployment in deployments:
        variables = variables_of(deployment)
        if variables.get("CARDINAL_PROJECT") == labels[PROJECT_LABEL] and variables.get(INSTANCE_VARIABLE) in instances:
            images.add(deployment["spec"]["template"]["spec"]["containers"][0]["image"])
    return images.pop() if len(images) == 1 else ""


def _describe(cluster: Cluster, job: Manifest, image: str) -> bool:
    """Returns whether that worked. If not, the rehearsal's own refusal says what to do."""
    describing = variants.describing(job, image, secrets.token_hex(3))
    cluster.apply(describing, MANAGER)
    try:
        return not _await_result(cluster, describing).problems
    except CannotStartError:
        return False
    finally:
        cluster.delete(describing, propagationPolicy="Background")


def _await_result(cluster: Cluster, job: Manifest, report: Report = ignore) -> RehearsalResult:
    ended = await_job(cluster, job, REHEARSAL_COMPONENT, report)
    if ended.pod and pods.has_started_main_container(ended.pod):
        # It is parsed first, since hiding a secret could break the JSON, or the name of an image.
        for line in unredacted_lines(cluster, ended.pod, REHEARSAL_COMPONENT, tailLines=1):
            if result := RehearsalResult.from_line(line):
                hidden = secret_values(cluster, ended.pod)
                problems = [redact(each, hidden) for each in result.problems]
                return RehearsalResult(problems, [redact(each, hidden) for each in result.notes], result.undescribed)
    return RehearsalResult([f"{key_of(job)} was cut off. {describe_failure(cluster, ended, 'rehearsal.timeout')}"])


def _conclude(results: list[RehearsalResult], report: Report, failure: str) -> None:
    for result in results:
        for note in result.notes:
            report(note)
    refuse(failure, [problem for result in results for problem in result.problems])


def _network_policy(objects: Sequence[Manifest]) -> Manifest:
    (policy,) = (each for each in objects if each["kind"] == "NetworkPolicy" and is_of(each, REHEARSAL_COMPONENT))
    return policy


def _shards(jobs: list[Manifest]) -> list[str]:
    return list(dict.fromkeys(variants.settings_of(job).shard for job in jobs))
