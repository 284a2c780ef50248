"""Pods that still run on a Secret's old value. A container reads its variables once, when it starts."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import ApiError
from worldstack.cluster.apply import field_managers as managers
from worldstack.k8s.objects.common import OWNER_LABEL
from worldstack.operations.deployed import Deployed


def stale_secrets(game: Deployed, index: pods.PodIndex) -> Iterator[tuple[str, str]]:
    """Each instance or service, with the Secret."""

    @cache
    def changed_at(name: str, key: str | None) -> str:
        """By the last write of whoever holds that key. Our own Secrets restart their users themselves."""
        with suppress(ApiError):
            secret = game.cluster.read(f"/api/v1/namespaces/{game.namespace}/secrets/{name}")
            if secret and OWNER_LABEL not in secret["metadata"].get("labels", {}):
                writes = [
                    (each["time"], each["fieldsV1"].get("f:data", {}))
                    for each in managers.entries(secret)
                    if "time" in each
                ]
                return max((time for time, keys in writes if (f"f:{key}" in keys if key else keys)), default="")
        return ""

    for name, workload in game.workloads.items():
        stale = set()
        for pod in pods.current(index.of(workload)):
            started = {each["name"]: each["state"].get("running", {}).get("startedAt") for each in pods.containers(pod)}
            for container in pod["spec"]["containers"]:
                variables = [each.get("valueFrom", {}).get("secretKeyRef") for each in container.get("env", [])]
                variables += (each.get("secretRef") for each in container.get("envFrom", []))
                if since := started.get(container["name"]):
                    stale |= {it["name"] for it in variables if it and changed_at(it["name"], it.get("key")) > since}
        yield from ((name, secret) for secret in sorted(stale))
