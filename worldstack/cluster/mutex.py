"""A lock between processes on any machine, held as a Lease, which the API server lets only one of them create."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from worldstack.cluster.client import ApiError, Cluster
from worldstack.k8s.declaration import MANAGER
from worldstack.k8s.objects import Manifest

_SECONDS = 120
"""After watching one holder for this long, we take it to be dead. Our own clock alone measures that."""


@contextmanager
def mutex(cluster: Cluster, name: str) -> Iterator[None]:
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "namespace": "default"},
    }
    first_seen: dict[str, float] = {}
    while not (held := _take(cluster, lease)):
        if other := cluster.get(lease):
            since = first_seen.setdefault(other["metadata"]["uid"], time.monotonic())
            if time.monotonic() - since > _SECONDS:
                _release(cluster, other)
        time.sleep(0.25)
    try:
        yield
    finally:
        _release(cluster, held)


def _take(cluster: Cluster, lease: Manifest) -> Manifest | None:
    try:
        return cluster.create(lease, MANAGER)
    except ApiError as error:
        if error.status != 409:
            raise
        return None


def _release(cluster: Cluster, held: Manifest) -> None:
    """This very Lease, and not one that someone has taken since."""
    try:
        cluster.request("DELETE", cluster.path(held), {"preconditions": {"uid": held["metadata"]["uid"]}})
    except ApiError as error:
        if error.status not in (404, 409):
            raise
