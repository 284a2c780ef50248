"""The Lease by which jobs take turns."""

from support.waiting import eventually
from worldstack.cluster.api import mutex


def test_a_dead_holders_lease_is_taken_over_renewed_while_held_and_then_removed(sandbox, game, monkeypatch):
    monkeypatch.setattr(mutex, "_SECONDS", 1)
    cluster = sandbox.cluster
    waits = []
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": game, "namespace": "default"},
    }
    dead = cluster.create(lease, "tests")

    with mutex.mutex(cluster, game, lambda: waits.append("told")):
        held = cluster.get(lease)["metadata"]
        assert held["uid"] != dead["metadata"]["uid"]
        assert waits == ["told"]
        eventually(lambda: cluster.get(lease)["metadata"]["resourceVersion"] != held["resourceVersion"])
    assert not cluster.get(lease)
