"""How a stack is doing: a row for each workload, and everything that needs a person."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum

from worldstack.cluster.api import pods
from worldstack.cluster.rollout.readiness import is_ready
from worldstack.errors import WorldstackError
from worldstack.k8s.keeper.cron_jobs import CHECKPOINTS_COMPONENT
from worldstack.k8s.objects.common import Manifest
from worldstack.keeper.formats.backups import GAME
from worldstack.operations.deployed import Deployed, main_image
from worldstack.operations.keeper_client import NEVER_RUN, StoreContents, StoredWorld, keeper_client
from worldstack.operations.status import stack_troubles
from worldstack.operations.status.stale_secrets import stale_secrets
from worldstack.operations.status.traffic import Traffic, traffic_of
from worldstack.operations.status.trouble import Trouble
from worldstack.operations.status.world_troubles import needs_restore, world_troubles

_NOT_READ = StoreContents(worlds={}, backup_outcomes={})


class State(StrEnum):
    READY = "ready"
    NOT_READY = "not ready"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Row:
    name: str
    state: State
    image: str
    restarts: int
    tick: int | None
    """The tick of the last save."""
    snapshot_age: int | None
    """Seconds since the last save."""


@dataclass(frozen=True)
class Status:
    workloads: list[Row]
    troubles: list[Trouble]
    helpers: list[Row]
    traffic: Traffic | None
    backup_age: int | None
    """Seconds since the last backup that went well."""


def read_status(game: Deployed) -> Status:
    troubles = [*stack_troubles.missing_instances(game), *stack_troubles.closed_game(game)]
    troubles += stack_troubles.blocked_commands(game)
    all_pods = pods.find(game.cluster, game.namespace)
    index = pods.PodIndex(all_pods)
    troubles += stack_troubles.lost_nodes(game, all_pods)

    helpers = []
    for name, workload in game.helpers.items():
        row, its_troubles = _examine(game, name, workload, index.of(workload), world=None)
        helpers.append(row)
        troubles += its_troubles
    troubles += stack_troubles.stopped_helpers(game)

    with ThreadPoolExecutor(1) as background:
        traffic = background.submit(traffic_of, game, index)
        store, store_troubles = _read_store(game, helpers)
    troubles += store_troubles

    workloads = []
    for name, workload in game.workloads.items():
        row, its_troubles = _examine(game, name, workload, index.of(workload), store.worlds.get(name))
        workloads.append(row)
        troubles += its_troubles
    troubles += stale_secrets(game, index)

    backup = store.backup_outcomes.get(GAME)
    backup_age = backup.age if backup and backup.succeeded else None
    return Status(workloads, troubles, helpers, traffic.result(), backup_age)


def _read_store(game: Deployed, helpers: list[Row]) -> tuple[StoreContents, list[Trouble]]:
    """Read a world for each of the stack's instances, unless there is no store to read now."""
    is_nats_away = any(row.name == "nats" and row.state is not State.READY for row in helpers)
    is_store_away = is_nats_away and game.plan.game.snapshots.storage != "s3"
    if is_store_away or game.plan.sources.is_dormant or not game.cron_jobs(CHECKPOINTS_COMPONENT):
        return _NOT_READ, []
    try:
        with keeper_client(game) as keeper:
            store = keeper.read_store()
    except WorldstackError as error:
        remedy = game.cluster.kubectl("get", "pods", namespace=game.namespace)
        return _NOT_READ, [Trouble("snapshots", f"cannot be read. {error}", remedy)]
    worlds = {name: store.worlds.get(name, NEVER_RUN) for name in game.instances}
    troubles = list(stack_troubles.backup_troubles(game, store.backup_outcomes))
    return StoreContents(worlds, store.backup_outcomes), troubles


def _examine(
    game: Deployed, name: str, workload: Manifest, own: list[Manifest], world: StoredWorld | None
) -> tuple[Row, list[Trouble]]:
    state = _state_of(workload, own, world)
    troubles = []
    if world:
        troubles += world_troubles(game, name, world, is_up=state is not State.NOT_READY)
    # A restore also mends a pod that will not start on its snapshot. A restart or a rollback would not.
    if state is State.NOT_READY and not (world and needs_restore(world)):
        troubles.append(stack_troubles.unready_workload(game, name, workload, own))

    image = game.running_image(own) or main_image(workload["spec"]["template"])
    restarts = sum(container["restartCount"] for pod in pods.current(own) for container in pods.containers(pod))
    tick = age = None
    if world and world.snapshot.time:
        tick = world.snapshot.tick
        age = max(0, int(time.time()) - world.snapshot.time)
    return Row(name, state, image, restarts, tick, age), troubles


def _state_of(workload: Manifest, own: list[Manifest], world: StoredWorld | None) -> State:
    if not workload["spec"]["replicas"]:
        return State.STOPPED
    if not is_ready(workload, own):
        return State.NOT_READY
    if world and world.keeper and not world.keeper.is_playing:
        return State.NOT_READY
    return State.READY
