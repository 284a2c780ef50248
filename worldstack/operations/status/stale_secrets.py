"""Pods that still run on a Secret's old value. A container reads its variables once, when it starts."""

from collections.abc import Iterator
from functools import cache, partial

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import ApiError
from worldstack.cluster.apply import field_managers
from worldstack.k8s.objects.common import OWNER_LABEL, Manifest
from worldstack.operations.deployed import Deployed
from worldstack.operations.status.trouble import Trouble


def stale_secrets(game: Deployed, index: pods.PodIndex) -> Iterator[Trouble]:
    changed_at = cache(partial(_changed_at, game))
    for name, workload in game.workloads.items():
        stale = set()
        for pod in pods.current(index.of(workload)):
            for reference, read_at in _secrets_read(pod):
                if changed_at(reference["name"], reference.get("key")) > read_at:
                    stale.add(reference["name"])
        for secret in sorted(stale):
            yield Trouble(name, f"read Secret {secret} before it changed.", f"worldstack restart {game.name} {name}")


def _secrets_read(pod: Manifest) -> Iterator[tuple[Manifest, str]]:
    """Give each reference to a Secret in a running container's variables, with the time that the container started."""
    started = {each["name"]: each["state"].get("running", {}).get("startedAt") for each in pods.containers(pod)}
    for container in pod["spec"]["containers"]:
        started_at = started.get(container["name"])
        if not started_at:
            continue
        single_keys = [each.get("valueFrom", {}).get("secretKeyRef") for each in container.get("env", [])]
        whole_secrets = [each.get("secretRef") for each in container.get("envFrom", [])]
        for reference in filter(None, single_keys + whole_secrets):
            yield reference, started_at


def _changed_at(game: Deployed, name: str, key: str | None) -> str:
    """Give the time of the last write by whoever owns that key, or any key. It is empty if that is not known."""
    try:
        secret = game.cluster.read(f"/api/v1/namespaces/{game.namespace}/secrets/{name}")
    except ApiError:
        return ""  # Whoever is on call may not be allowed to read Secrets.
    if not secret or OWNER_LABEL in secret["metadata"].get("labels", {}):
        return ""  # Our own Secrets restart their users themselves.
    times = []
    for entry in field_managers.entries(secret):
        owned_keys = entry["fieldsV1"].get("f:data", {})
        is_owner = f"f:{key}" in owned_keys if key else bool(owned_keys)
        if is_owner and "time" in entry:
            times.append(entry["time"])
    return max(times, default="")
