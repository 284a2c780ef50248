"""What a person is told before a command changes a running game."""

from collections.abc import Callable, Container, Mapping, Sequence

from worldstack.cluster.api.keeper_status import status_of_running_pod
from worldstack.errors import listed
from worldstack.k8s.objects.common import RESTARTS_ANNOTATION
from worldstack.operations.deployed import Deployed

Confirm = Callable[[str], object]
"""Takes the description of a change before anything has changed. It raises an exception to call the change off."""

DATABASE_STAYS = "The database stays as it is now, so it may not match these worlds."
GAME_STOPS = "The game is closed, and its shards and services are stopped, until the database has been restored."


def restart_notice(game: Deployed, names: Sequence[str]) -> str:
    asleep = [name for name in names if game.is_asleep(name)]
    if len(asleep) == len(names):
        return f"No player is in {listed(names)} of stack {game.name}: a sleeper gets a new pod when it wakes."
    names = [name for name in names if name not in asleep]
    effects = {game.workloads[name]["metadata"].get("annotations", {}).get(RESTARTS_ANNOTATION) for name in names}
    if effects <= {"unnoticed", "held"}:
        return (
            f"This restarts {', '.join(names)} in stack {game.name}. Players' requests wait, and event streams "
            "must be reopened."
        )
    return f"This disconnects the players of {', '.join(names)} in stack {game.name}."


def force_notices(game: Deployed, names: Sequence[str]) -> list[str]:
    """Say what a forced restart may lose of each running world."""
    notices = []
    own = game.pods()
    for name in names:
        if name not in game.instances or game.is_stopped(name) or game.is_asleep(name):
            continue
        status = status_of_running_pod(game.cluster, own[name])
        age = f", {status.unsaved_seconds:,} s ago" if status and status.is_playing else ""
        notices.append(f"{name} may lose all play since its last save{age}.")
    return notices


def kept_notices(game: Deployed, names: Sequence[str], force: bool) -> list[str]:
    """Say what is kept of the worlds that are about to be replaced."""
    if force:
        return ["Its last save is kept as a checkpoint.", *force_notices(game, names)]
    return ["What is there now is kept as a checkpoint."]


def other_image_notices(game: Deployed, saved_by: Mapping[str, str], runs_next: Mapping[str, str]) -> list[str]:
    """Name the worlds that would be opened by another image than the one that saved them."""
    by_images: dict[tuple[str, str], list[str]] = {}
    for name, saver in saved_by.items():
        opener = runs_next.get(name) or game.image(name)
        if saver and saver != opener:
            by_images.setdefault((saver, opener), []).append(name)
    return [
        f"{listed(names)}: the world was saved by {saver}, and would be opened by {opener}, which may not read it."
        for (saver, opener), names in by_images.items()
    ]


def other_world_notices(game: Deployed, replaced: Container[str]) -> list[str]:
    others = [name for name in game.instances if name not in replaced]
    if not others:
        return []
    return [f"These worlds stay at the present, and may no longer match: {listed(others)}."]
