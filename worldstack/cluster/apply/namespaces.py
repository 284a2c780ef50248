"""Removing a stack's namespace."""

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.waiting import polling
from worldstack.errors import WorldstackError
from worldstack.field_paths import value_at
from worldstack.k8s.objects.common import OWNER_LABEL


def remove_namespace(cluster: Cluster, name: str, owner: str, timeout: float) -> None:
    """Delete it if it is `owner`'s, and wait for at most `timeout` seconds until it has gone."""
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    for _ in polling(timeout):
        if not (live := cluster.get(namespace)) or live["metadata"].get("labels", {}).get(OWNER_LABEL) != owner:
            return
        if "deletionTimestamp" not in live["metadata"]:
            cluster.delete(namespace)
    reasons = [each["message"] for each in value_at(live, ("status", "conditions")) or [] if each["status"] == "True"]
    raise WorldstackError(" ".join([f'Namespace "{name}" is still there after {timeout:.0f} s.', *reasons]))
