"""Waiting for a Job."""

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.waiting import polling
from worldstack.cluster.rollout.readiness import FAULT_SECONDS, unready_reason
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import Manifest, key_of

_START_SECONDS = 600


class CannotStartError(WorldstackError):
    pass


def has_succeeded(job: Manifest | None) -> bool:
    return bool(job and job["status"].get("succeeded"))


def failure_of(job: Manifest) -> str | None:
    failed = pods.condition(job, "Failed")
    return str(failed.get("message") or failed.get("reason")) if failed.get("status") == "True" else None


def await_job(cluster: Cluster, job: Manifest) -> tuple[Manifest, Manifest | None]:
    """The Job once it has ended, and its pod. One that ran out of time has none."""
    troubled_since = None
    for waited in polling():
        if not (live := cluster.get(job)):
            raise WorldstackError(f"{key_of(job)} was deleted before it had ended.")
        selector = f"batch.kubernetes.io/controller-uid={live['metadata']['uid']}"
        own = cluster.find("v1", "Pod", live["metadata"]["namespace"], selector)
        if has_succeeded(live) or failure_of(live):
            break
        failure = next(filter(None, (pods.start_failure(each) for pod in own for each in pods.containers(pod))), None)
        troubled_since = (troubled_since or waited) if failure else None
        has_no_node = waited > _START_SECONDS and not (own and own[0]["spec"].get("nodeName"))
        if has_no_node or (troubled_since and waited - troubled_since > FAULT_SECONDS):
            raise CannotStartError(f"{key_of(job)} {failure or f'does not start: {unready_reason(own)}'}")
    assert live
    return live, own[0] if own else None
