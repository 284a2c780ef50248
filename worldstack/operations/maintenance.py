"""Closing a game to its players, at its gate."""

from datetime import UTC, datetime

from worldstack.cluster.api import pods
from worldstack.cluster.api.execute import execute
from worldstack.cluster.api.waiting import polling
from worldstack.errors import WorldstackError
from worldstack.k8s.keeper.gate import CONTROL_CONTAINER, closed_name, gate_name
from worldstack.k8s.keeper.gate_config import HEALTH_PORT
from worldstack.k8s.objects.common import HELPER_LABEL, Manifest, config_map, metadata
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.keeper.formats.paths import SCRATCH
from worldstack.operations.deployed import Deployed

_KUBELET_SECONDS = 120


def closed_since(game: Deployed) -> str | None:
    found = game.cluster.get(_mark(game))
    return found["metadata"]["creationTimestamp"] if found else None


def set_closed(game: Deployed, is_closed: bool) -> None:
    """Returns once every replica of the gate says so."""
    cluster, name = game.cluster, gate_name(game.plan.world)
    gate = next((each for each in game.owned("apps/v1", "Deployment") if each["metadata"]["name"] == name), None)
    if is_closed and not gate:
        raise WorldstackError(f"Stack {game.name} has no gate, which is what closes it. To stop it, use `stopped`.")
    cluster.apply(_mark(game) | {"data": {"closed": "true"}}, MANAGER) if is_closed else cluster.delete(_mark(game))

    def is_behind(pod: Manifest) -> bool:
        url = f"http://127.0.0.1:{HEALTH_PORT}/"
        said = execute(cluster, pod, ["wget", "-Y", "off", "-qO-", url], folder=SCRATCH, container=CONTROL_CONTAINER)
        if said != str(is_closed).lower():
            # A kubelet looks at a pod's ConfigMaps once a minute, or when the pod changes.
            cluster.merge(pod, {"metadata": {"annotations": {"worldstack.dev/told": datetime.now(UTC).isoformat()}}})
        return said != str(is_closed).lower()

    for _ in polling(_KUBELET_SECONDS):
        replicas = cluster.find("v1", "Pod", game.namespace, f"{HELPER_LABEL}={name}")
        serving = [pod for pod in replicas if pods.is_ready(pod) and "deletionTimestamp" not in pod["metadata"]]
        if not list(filter(is_behind, serving)):
            return
    raise WorldstackError(f"The gate of stack {game.name} has not followed after {_KUBELET_SECONDS} s. Run this again.")


def _mark(game: Deployed) -> Manifest:
    return config_map(metadata(closed_name(game.plan.world), game.namespace))
