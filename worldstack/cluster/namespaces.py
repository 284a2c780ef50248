"""Removing a stack's namespace."""

import time

from worldstack.cluster.client import Cluster
from worldstack.errors import WorldstackError
from worldstack.k8s.objects import OWNER_LABEL


def remove_namespace(cluster: Cluster, name: str, owner: str, timeout: float) -> None:
    """Delete it if it is `owner`'s, and wait for at most `timeout` seconds until it has gone."""
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    deadline = time.monotonic() + timeout
    while (live := cluster.get(namespace)) and live["metadata"].get("labels", {}).get(OWNER_LABEL) == owner:
        if "deletionTimestamp" not in live["metadata"]:
            cluster.delete(namespace)
        elif time.monotonic() > deadline:
            reasons = [each["message"] for each in live["status"].get("conditions", []) if each["status"] == "True"]
            raise WorldstackError(" ".join([f'Namespace "{name}" is still there after {timeout:.0f} s.', *reasons]))
        time.sleep(0.25)
