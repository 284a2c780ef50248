"""Removing a stack's namespace."""

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.pods import is_terminating
from worldstack.cluster.api.waiting import wait_while
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import OWNER_LABEL, Manifest


def remove_namespace(cluster: Cluster, name: str, owner: str, timeout: float) -> None:
    """Delete it if it is `owner`'s, and wait for at most `timeout` seconds until it has gone."""

    def owned_namespace() -> Manifest | None:
        live = cluster.get({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        if live and live["metadata"].get("labels", {}).get(OWNER_LABEL) == owner:
            return live
        return None

    namespace = owned_namespace()
    if not namespace:
        return
    if not is_terminating(namespace):
        cluster.delete(namespace)
    remaining = wait_while(owned_namespace, timeout)
    if remaining:
        conditions = remaining.get("status", {}).get("conditions", [])
        reasons = [each["message"] for each in conditions if each["status"] == "True"]
        raise WorldstackError(" ".join([f'Namespace "{name}" is still there after {timeout:.0f} s.', *reasons]))
