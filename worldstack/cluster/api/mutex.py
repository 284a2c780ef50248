"""A lock between processes on any machine, held as a Lease, which the API server lets only one of them create."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.api.waiting import polling
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import Manifest
from worldstack.k8s.objects.declaration import MANAGER

_SECONDS = 60
"""A holder that we have not seen renew for this long is taken to be dead. Our own clock alone measures that."""


@contextmanager
def mutex(cluster: Cluster, name: str, on_wait: Callable[[], object] = str) -> Iterator[None]:
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "namespace": "default"},
    }
    first_seen: dict[str, float] = {}
    for waited in polling():
        if held := _take(cluster, lease):
            break
        if other := cluster.get(lease):
            if not first_seen:
                on_wait()
            if waited - first_seen.setdefault(other["metadata"]["resourceVersion"], waited) > _SECONDS:
                _release(cluster, other)
    assert held
    threading.Thread(target=_renew, args=(cluster, held, done := threading.Event()), daemon=True).start()
    try:
        yield
    finally:
        done.set()
        _release(cluster, held)


def _renew(cluster: Cluster, held: Manifest, done: threading.Event) -> None:
    while not done.wait(_SECONDS / 6):
        with suppress(WorldstackError):
            cluster.merge(held, {"spec": {"renewTime": datetime.now(UTC).isoformat(timespec="microseconds")}})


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
