"""Running a migration once. Its Job is the only account of that, so the Job is kept when the next one comes.

A rollback then finds its own migration done, and does not run old code on a newer schema.
"""

from collections.abc import Callable
from contextlib import suppress
from textwrap import indent

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.execute import execute
from worldstack.cluster.api.waiting import polling
from worldstack.cluster.rollout.jobs import CannotStartError, await_job, failure_of, has_succeeded
from worldstack.errors import WorldstackError
from worldstack.field_paths import value_at
from worldstack.k8s.game.migrations import MIGRATION_COMPONENT
from worldstack.k8s.objects.common import COMPONENT_LABEL, OWNER_LABEL, Manifest, metadata
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.k8s.objects.pods import node_partner

_KEPT = 50


def is_due(cluster: Cluster, job: Manifest) -> bool:
    """By what it runs. Where it runs, and with how much memory, is no reason to run it again."""
    return not any(has_succeeded(each) and _what_it_runs(each) == _what_it_runs(job) for each in _jobs(cluster, job))


def migrate(cluster: Cluster, job: Manifest, mark: Manifest, report: Callable[[str], object]) -> None:
    """`mark` is the ConfigMap that the Jobs end with. Raises WorldstackError, with its last words, if it fails."""
    if not is_due(cluster, job):
        return
    name, earlier = job["metadata"]["name"], _jobs(cluster, job)
    for each in earlier:
        if not has_succeeded(each):  # A run that was killed may have left it running, and two must not overlap.
            with suppress(CannotStartError):
                each = await_job(cluster, each)[0]
        is_in_the_way = each["metadata"]["name"] == name and _what_it_runs(each) != _what_it_runs(job)
        if not has_succeeded(each) or is_in_the_way or each in earlier[:-_KEPT]:
            _delete(cluster, each)
    if not is_due(cluster, job):
        return
    report(f"Running migration {name}")
    cluster.apply(job, MANAGER)
    cluster.merge(job, {"metadata": {"ownerReferences": _owners(cluster, job, mark)}}, fieldManager=f"{MANAGER}-jobs")
    try:
        ended, pod = await_job(cluster, job)
    except CannotStartError as error:
        _delete(cluster, job)
        raise WorldstackError(f"The migration did not run, so nothing was rolled out. {error}") from None
    if not has_succeeded(ended):
        words = f"{_keep_dump(cluster, job)}{_last_words(cluster, ended, pod)}"
        raise WorldstackError(f"Migration {name} failed, so nothing was rolled out. {words}")
    report(f"Migration {name} is done")


def _what_it_runs(job: Manifest) -> list[object]:
    main = job["spec"]["template"]["spec"]["containers"][0]
    return [main.get(key) for key in ("image", "command", "args", "env")]


def _keep_dump(cluster: Cluster, job: Manifest) -> str:
    """It may be the last from before any damage, and the dumps of further tries would push it out."""
    name, labels = job["metadata"]["name"], node_partner(job["spec"]["template"]["spec"])
    if not labels:  # The database is not the stack's own, and was not dumped.
        return ""
    with suppress(WorldstackError):
        for pod in cluster.find("v1", "Pod", job["metadata"]["namespace"], ",".join(map("=".join, labels.items()))):
            folder = value_at(pod["spec"]["containers"][0], ("volumeMounts", "data", "mountPath"))
            kept = f"{folder}/kept-{name}.dump"
            execute(cluster, pod, ["ln", "-f", f"{folder}/before-{name}.dump", kept], folder=folder)
            return f"The database from before it is in pod {pod['metadata']['name']}, at {kept}. "
    return ""


def _jobs(cluster: Cluster, job: Manifest) -> list[Manifest]:
    selector = f"{COMPONENT_LABEL}={MIGRATION_COMPONENT},{OWNER_LABEL}={job['metadata']['labels'][OWNER_LABEL]}"
    found = cluster.find("batch/v1", "Job", job["metadata"]["namespace"], selector)
    return sorted(found, key=lambda each: each["metadata"]["creationTimestamp"])


def _delete(cluster: Cluster, job: Manifest) -> None:
    cluster.delete(job, propagationPolicy="Foreground")
    for _ in polling():
        if not cluster.get(job):
            return


def _owners(cluster: Cluster, job: Manifest, mark: Manifest) -> list[Manifest]:
    """The database's volume if it has one, so that a database which comes back from a backup is migrated again."""
    path = ("spec", "template", "spec", "volumes", "database", "persistentVolumeClaim", "claimName")
    if claim := value_at(job, path):
        place = metadata(claim, job["metadata"]["namespace"])
        mark = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": place}
    found = [live["metadata"] for live in [cluster.get(mark)] if live]
    return [{"apiVersion": "v1", "kind": mark["kind"], "name": each["name"], "uid": each["uid"]} for each in found]


def _last_words(cluster: Cluster, job: Manifest, pod: Manifest | None) -> str:
    for container in pods.containers(pod) if pod else []:
        if pod and (status := container["state"].get("terminated", {}).get("exitCode")):
            words = indent(pods.last_words(cluster, pod, container), "  ")
            return f"The last words of {container['name']}, which ended with status {status}:\n{words}"
    return f"{failure_of(job)}. If it needs longer, raise migrations.timeout."
