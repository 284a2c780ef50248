"""Stopping everything that writes to the database, for as long as a restore of it takes.

Each stopped Deployment notes how many pods it had. So if the restore is killed, `worldstack open` can start it again.
"""

from worldstack.cluster.api.client import in_parallel
from worldstack.cluster.apply import field_managers
from worldstack.cluster.rollout.readiness import await_workloads
from worldstack.cluster.rollout.stopping import require_saving
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import PAUSED_ANNOTATION, Manifest, is_paused
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.merging import merge
from worldstack.operations.deployed import Deployed
from worldstack.operations.keeper_client import keeper_client
from worldstack.progress import Report

_PAUSER = f"{MANAGER}-restore"


def pause(game: Deployed, report: Report, force: bool) -> None:
    """Without `force`, nothing stops unless every world is saving. A closed gate wakes no sleeper."""
    database = game.plan.world.config_db
    running = [
        workload
        for name, workload in game.workloads.items()
        if not game.is_stopped(name) and not (database and name == database.id)
    ]
    if not running:
        return
    if not force:
        in_parallel(lambda each: require_saving(game.cluster, merge(each, {"spec": {"replicas": 0}}), each), running)
    report("Stopping the shards and services")
    for workload in running:
        replicas = _replicas_before(workload) or workload["spec"]["replicas"]
        _scale(game, workload, replicas=0, note=str(replicas))
    await_workloads(game.cluster, running, is_forced=force)


def require_no_half_restore(game: Deployed) -> None:
    """After a restore that was cut off, only a person can say whether the database went back."""
    if not game.has_paused_workloads:
        return
    with keeper_client(game) as keeper:
        is_waiting = any(world.journal.request for world in keeper.read_store().worlds.values())
    if is_waiting:
        raise WorldstackError(
            f"A restore of stack {game.name} was cut off, and may or may not have replaced the database. Run it again. "
            "To keep the present worlds with the database as it is, "
            f"first run `worldstack snapshot cancel {game.name}`."
        )


def resume(game: Deployed, report: Report, force: bool = False) -> None:
    paused = [each for each in game.owned("apps/v1", "Deployment") if is_paused(each)]
    if not paused:
        return
    report("Starting the shards and services")
    for workload in paused:
        live = _scale(game, workload, replicas=_replicas_before(workload), note=None)
        # Or a later deploy that changed the number would meet a conflict.
        field_managers.rewrite(game.cluster, live, _without_pauser)
    await_workloads(game.cluster, paused, is_forced=force, report=report)


def _without_pauser(entries: field_managers.Entries) -> field_managers.Entries:
    return [entry for entry in entries if entry["manager"] != _PAUSER]


def _replicas_before(workload: Manifest) -> int:
    return int(workload["metadata"].get("annotations", {}).get(PAUSED_ANNOTATION, 0))


def _scale(game: Deployed, workload: Manifest, replicas: int, note: str | None) -> Manifest:
    patch = {"metadata": {"annotations": {PAUSED_ANNOTATION: note}}, "spec": {"replicas": replicas}}
    return game.cluster.merge(workload, patch, fieldManager=_PAUSER)
