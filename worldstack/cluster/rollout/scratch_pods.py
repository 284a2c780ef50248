"""Pods that live for one task."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.waiting import GracePeriod, wait_for
from worldstack.cluster.rollout.faults import FAULT_SECONDS, START_SECONDS, unready_reason
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import COMPONENT_LABEL, Manifest
from worldstack.k8s.objects.declaration import MANAGER

_SELECTING_LABELS = ("worldstack.dev/", "app.kubernetes.io/")
_FAILED_POD_KEPT = timedelta(hours=1)


@contextmanager
def scratch_pod(
    cluster: Cluster, namespace: str, purpose: str, template: Manifest, lifetime: int
) -> Iterator[Manifest]:
    """Give a pod whose containers have started, or have tried to, and delete it afterwards.

    If we are killed, the pod stops by itself after `lifetime` seconds.
    """
    _delete_leftovers(cluster, namespace, purpose)
    pod = _manifest(namespace, purpose, template, lifetime)
    cluster.create(pod, MANAGER)
    try:
        yield _await_start(cluster, pod)
    finally:
        cluster.delete(pod)


def _manifest(namespace: str, purpose: str, template: Manifest, lifetime: int) -> Manifest:
    # The user's labels stay, as their policies may require them. Ours go, or a Service would select the pod.
    labels = {
        name: value for name, value in template["metadata"]["labels"].items() if not name.startswith(_SELECTING_LABELS)
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            **template["metadata"],
            "name": f"worldstack-{purpose}-{secrets.token_hex(4)}",
            "namespace": namespace,
            "labels": labels | {COMPONENT_LABEL: purpose},
        },
        "spec": {
            **template["spec"],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": lifetime,
            "terminationGracePeriodSeconds": 0,
        },
    }


def _delete_leftovers(cluster: Cluster, namespace: str, purpose: str) -> None:
    """Delete the pods that have ended by themselves, because the command that made them was killed."""
    for pod in pods.find(cluster, namespace, {COMPONENT_LABEL: purpose}):
        age = datetime.now(UTC) - datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
        # One that has only just failed may still be read by the command that made it.
        if pod["status"].get("phase") == "Succeeded" or (pods.has_ended(pod) and age > _FAILED_POD_KEPT):
            cluster.delete(pod)


def _await_start(cluster: Cluster, pod: Manifest) -> Manifest:
    fault = GracePeriod(FAULT_SECONDS)

    def look() -> Manifest:
        live = cluster.get(pod)
        if not live:
            raise WorldstackError(f"pod {pod['metadata']['name']} was deleted before it started.")
        failure = pods.first_start_failure([live])
        if failure and fault.is_over():
            raise WorldstackError(f"a trial pod {failure}")
        return live

    live = wait_for(look, until=lambda seen: _has_started(seen) or pods.has_ended(seen), timeout=START_SECONDS)
    if not _has_started(live):
        raise WorldstackError(unready_reason([live]))
    return live


def _has_started(pod: Manifest) -> bool:
    statuses = pod["status"].get("containerStatuses", [])
    return bool(statuses) and not any("waiting" in each["state"] for each in statuses)
