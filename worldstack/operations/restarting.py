"""Restarting instances and services."""

from collections.abc import Sequence
from datetime import UTC, datetime

from worldstack.cluster.rollout import sleep
from worldstack.cluster.rollout.readiness import await_workloads
from worldstack.cluster.rollout.stopping import force_old_pods_out, require_saving
from worldstack.k8s.game.waves import waves
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.operations.deployed import Deployed
from worldstack.progress import Report

_RESTARTED_AT = "worldstack.dev/restarted-at"
_WAKES_AT_ONCE = 10


def restart(game: Deployed, names: Sequence[str], report: Report, force: bool = False) -> None:
    """Restart those that run, in waves, and stop at the first failure.

    With `force`, an old pod stops even if its world is not safe.
    """
    running = [game.workloads[name] for name in names if not (game.is_stopped(name) or game.is_asleep(name))]
    names_by_key = {key_of(workload): name for name, workload in game.workloads.items()}
    for wave in waves(running):
        report(f"Restarting {', '.join(names_by_key[key_of(each)] for each in wave)}")
        for workload in wave:
            if not force:
                require_saving(game.cluster, workload, workload)
            _start_rollout(game, workload)
        if force:
            for workload in wave:
                force_old_pods_out(game.cluster, workload)
        await_workloads(game.cluster, wave, is_forced=force, report=report)


def wake(game: Deployed, names: Sequence[str], report: Report) -> None:
    """Start those that sleep, a few at a time. Each sleeps again once it has been idle for its usual time."""
    sleepers = [name for name in names if game.is_asleep(name)]
    for first in range(0, len(sleepers), _WAKES_AT_ONCE):
        batch = sleepers[first : first + _WAKES_AT_ONCE]
        report(f"Waking {', '.join(batch)}")
        for name in batch:
            sleep.wake(game.cluster, game.workloads[name])
        await_workloads(game.cluster, [game.workloads[name] for name in batch], report=report)


def _start_rollout(game: Deployed, workload: Manifest) -> None:
    """Annotate the pod's template, as `kubectl rollout restart` does."""
    template = {"metadata": {"annotations": {_RESTARTED_AT: datetime.now(UTC).isoformat()}}}
    game.cluster.merge(workload, {"spec": {"template": template}}, fieldManager=f"{MANAGER}-restart")
