"""Closing a game to its players, at its gate. It is closed for as long as a certain ConfigMap exists."""

from worldstack.cluster.api.keeper_status import get_in_pod
from worldstack.errors import WorldstackError
from worldstack.k8s.keeper.gate import CONTROL_CONTAINER, closed_name
from worldstack.k8s.keeper.gate_config import HEALTH_PORT
from worldstack.k8s.objects.common import Manifest, config_map, metadata
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.operations.deployed import Deployed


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
    game.await_gates(lambda replica: _is_closed(game, replica), "closed")


def open_gate(game: Deployed) -> None:
    """Returns once every replica of the gate is open."""
    game.cluster.delete(_closed_marker(game))
    game.await_gates(lambda replica: not _is_closed(game, replica), "opened")


def _is_closed(game: Deployed, replica: Manifest) -> bool:
    return get_in_pod(game.cluster, replica, CONTROL_CONTAINER, HEALTH_PORT, "/") == "true"


def _closed_marker(game: Deployed) -> Manifest:
    return config_map(metadata(closed_name(game.plan.world), game.namespace))
