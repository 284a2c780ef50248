"""Pods that live for one task."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.waiting import polling
from worldstack.cluster.rollout.readiness import FAULT_SECONDS, unready_reason
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import COMPONENT_LABEL, Manifest
from worldstack.k8s.objects.declaration import MANAGER

_START_SECONDS = 600
_SELECTING_LABELS = ("worldstack.dev/", "app.kubernetes.io/")


@contextmanager
def scratch_pod(
    cluster: Cluster, namespace: str, purpose: str, template: Manifest, lifetime: int
) -> Iterator[Manifest]:
    """A pod whose first container has started, or has tried to. If we are killed, it stops itself after `lifetime`."""
    # The user's labels stay, as their policies may require them. Those by which a Service would claim it go.
    labels = {
        key: value for key, value in template["metadata"]["labels"].items() if not key.startswith(_SELECTING_LABELS)
    }
    name = f"worldstack-{purpose}-{secrets.token_hex(4)}"
    settings = {"restartPolicy": "Never", "activeDeadlineSeconds": lifetime, "terminationGracePeriodSeconds": 0}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": template["metadata"]
        | {"name": name, "namespace": namespace, "labels": labels | {COMPONENT_LABEL: purpose}},
        "spec": template["spec"] | settings,
    }
    for earlier in cluster.find("v1", "Pod", namespace, f"{COMPONENT_LABEL}={purpose}"):
        if earlier["status"].get("phase") == "Succeeded":  # Its command was killed.
            cluster.delete(earlier)
    cluster.create(pod, MANAGER)
    try:
        yield _started(cluster, pod)
    finally:
        cluster.delete(pod)


def _started(cluster: Cluster, pod: Manifest) -> Manifest:
    troubled_since = None
    for waited in polling():
        if not (live := cluster.get(pod)):
            break
        statuses = live["status"].get("containerStatuses", [])
        if statuses and not any("waiting" in each["state"] for each in statuses):
            return live
        if failure := next(filter(None, map(pods.start_failure, pods.containers(live))), None):
            troubled_since = troubled_since or waited
            if waited - troubled_since > FAULT_SECONDS:
                raise WorldstackError(f"a trial pod {failure}")
        if waited > _START_SECONDS or live["status"].get("phase") == "Failed":
            raise WorldstackError(unready_reason([live]))
    raise WorldstackError(f"pod {pod['metadata']['name']} was deleted before it started.")
