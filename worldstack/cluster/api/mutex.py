"""A lock between processes on any machine. It is a Lease, which the API server lets only one of them create."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.api.waiting import wait_for
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import Manifest
from worldstack.k8s.objects.declaration import MANAGER

_SECONDS = 60
"""A holder that we have not seen renew for this long is taken to be dead. Only our own clock measures that."""


@contextmanager
def mutex(cluster: Cluster, name: str, on_wait: Callable[[], object] | None = None) -> Iterator[None]:
    """Hold the lock of that name. `on_wait` is called once if another process has it."""
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "namespace": "default"},
    }
    held = _try_acquire(cluster, lease)
    if not held and on_wait:
        on_wait()
    while not held:
        abandoned = _wait_for_holder(cluster, lease)
        if abandoned:
            _release(cluster, abandoned)
        held = _try_acquire(cluster, lease)

    done = threading.Event()
    threading.Thread(target=_keep_renewing, args=(cluster, held, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()
        _release(cluster, held)


def _try_acquire(cluster: Cluster, lease: Manifest) -> Manifest | None:
    try:
        return cluster.create(lease, MANAGER)
    except ApiError as error:
        if error.status != 409:
            raise
        return None


def _wait_for_holder(cluster: Cluster, lease: Manifest) -> Manifest | None:
    """Wait until the Lease is renewed or released. Returns it if its holder does neither."""
    before = cluster.get(lease)
    if not before:
        return None
    after = wait_for(lambda: cluster.get(lease), until=lambda seen: seen != before, timeout=_SECONDS)
    return before if after == before else None


def _keep_renewing(cluster: Cluster, held: Manifest, done: threading.Event) -> None:
    while not done.wait(_SECONDS / 6):
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        try:
            cluster.merge(held, {"spec": {"renewTime": now}})
        except WorldstackError:
            continue  # There are five more tries before anyone takes us for dead.


def _release(cluster: Cluster, held: Manifest) -> None:
    """Delete this very Lease, and not one that someone has created since."""
    try:
        cluster.request("DELETE", cluster.path(held), {"preconditions": {"uid": held["metadata"]["uid"]}})
    except ApiError as error:
        if error.status not in (404, 409):
            raise
