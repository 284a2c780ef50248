"""Closing a game to its players, at its gate. It is closed for as long as a certain ConfigMap exists."""

import json
from datetime import UTC, datetime

from worldstack.cluster.api import pods
from worldstack.cluster.api.keeper_status import get_in_pod
from worldstack.cluster.api.waiting import wait_while
from worldstack.errors import WorldstackError
from worldstack.k8s.keeper.gate import CONTROL_CONTAINER, closed_name, gate_name
from worldstack.k8s.keeper.gate_config import HEALTH_PORT
from worldstack.k8s.objects.common import HELPER_LABEL, Manifest, config_map, metadata
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.operations.deployed import Deployed

_TRIES = 60
_SECONDS_PER_TRY = 2


def closed_since(game: Deployed) -> str | None:
    found = game.cluster.get(_closed_marker(game))
    return found["metadata"]["creationTimestamp"] if found else None


def close_gate(game: Deployed) -> None:
    """Returns once every replica of the gate is closed."""
    if "gate" not in game.helpers:
        raise WorldstackError(
            f"Stack {game.name} has no gate, which is what closes it. To stop its instances, list them in `stopped`."
        )
    game.cluster.apply(_closed_marker(game) | {"data": {"closed": "true"}}, MANAGER)
    _bring_replicas_in_line(game, is_closed=True)


def open_gate(game: Deployed) -> None:
    """Returns once every replica of the gate is open."""
    game.cluster.delete(_closed_marker(game))
    _bring_replicas_in_line(game, is_closed=False)


def _bring_replicas_in_line(game: Deployed, is_closed: bool) -> None:
    """A kubelet may refresh a pod before it has heard of the ConfigMap's change, so one try is not always enough."""
    lagging = _lagging_replicas(game, is_closed)
    for _ in range(_TRIES):
        if not lagging:
            return
        _refresh_config_maps(game, lagging)
        lagging = wait_while(lambda: _lagging_replicas(game, is_closed), _SECONDS_PER_TRY)
    if lagging:
        seconds = _TRIES * _SECONDS_PER_TRY
        state = "closed" if is_closed else "opened"
        raise WorldstackError(f"Not every gate of stack {game.name} has {state} after {seconds} s. Run this again.")


def _lagging_replicas(game: Deployed, is_closed: bool) -> list[Manifest]:
    """A replica's health endpoint answers whether it is closed, in JSON."""
    replicas = pods.find(game.cluster, game.namespace, {HELPER_LABEL: gate_name(game.plan.world)})
    serving = filter(pods.is_ready, pods.not_terminating(replicas))
    wanted = json.dumps(is_closed)
    return [pod for pod in serving if get_in_pod(game.cluster, pod, CONTROL_CONTAINER, HEALTH_PORT, "/") != wanted]


def _refresh_config_maps(game: Deployed, replicas: list[Manifest]) -> None:
    """A kubelet looks at a pod's ConfigMaps only once a minute, or when the pod changes."""
    for pod in replicas:
        game.cluster.merge(pod, {"metadata": {"annotations": {"worldstack.dev/told": datetime.now(UTC).isoformat()}}})


def _closed_marker(game: Deployed) -> Manifest:
    return config_map(metadata(closed_name(game.plan.world), game.namespace))
