"""Waiting for a Job."""

from typing import NamedTuple

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.waiting import GracePeriod, wait_for
from worldstack.cluster.rollout.faults import FAULT_SECONDS, START_SECONDS, unready_reason
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import Manifest, key_of


class CannotStartError(WorldstackError):
    pass


class EndedJob(NamedTuple):
    job: Manifest
    pod: Manifest | None
    """A Job that ran out of time has none."""


def has_succeeded(job: Manifest) -> bool:
    return bool(job["status"].get("succeeded"))


def failure_of(job: Manifest) -> str | None:
    failed = pods.condition(job, "Failed")
    if failed.get("status") != "True":
        return None
    return str(failed.get("message") or failed.get("reason"))


def await_job(cluster: Cluster, job: Manifest) -> EndedJob:
    """Wait until it has succeeded or failed. Raises CannotStartError if its pod does not start."""
    fault = GracePeriod(FAULT_SECONDS)
    scheduling = GracePeriod(START_SECONDS)

    def look() -> EndedJob | None:
        live = cluster.get(job)
        if not live:
            raise WorldstackError(f"{key_of(job)} was deleted before it had ended.")
        labels = {"batch.kubernetes.io/controller-uid": live["metadata"]["uid"]}
        own = pods.find(cluster, live["metadata"]["namespace"], labels)
        if has_succeeded(live) or failure_of(live):
            return EndedJob(live, own[0] if own else None)

        failure = pods.first_start_failure(own)
        if not failure:
            fault.reset()
        elif fault.is_over():
            raise CannotStartError(f"{key_of(job)} {failure}")
        has_node = own and own[0]["spec"].get("nodeName")
        if not has_node and scheduling.is_over():
            raise CannotStartError(f"{key_of(job)} does not start: {unready_reason(own)}")
        return None

    ended = wait_for(look)
    assert ended
    return ended
