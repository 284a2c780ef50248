"""How a stack is doing: a row for each workload, and everything that needs a person."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from worldstack.cluster.api import pods
from worldstack.cluster.rollout.readiness import is_ready
from worldstack.errors import WorldstackError
from worldstack.k8s.keeper.cron_jobs import CHECKPOINTS_COMPONENT
from worldstack.k8s.objects.common import Manifest, is_asleep, may_sleep
from worldstack.keeper.formats.backups import GAME
from worldstack.keeper.formats.status import KeeperStatus
from worldstack.operations.deployed import Deployed, main_image
from worldstack.operations.keeper_client import NEVER_RUN, StoreContents, StoredWorld, keeper_client
from worldstack.operations.status import stack_troubles
from worldstack.operations.status.stale_secrets import stale_secrets
from worldstack.operations.status.traffic import Traffic, traffic_of
from worldstack.operations.status.trouble import Trouble
from worldstack.operations.status.vitals import Vitals, vitals_of
from worldstack.operations.status.world_troubles import needs_restore, world_troubles

_LONGEST_WAKE = timedelta(seconds=30)
_NOT_READ = StoreContents(worlds={}, backup_outcomes={})


class State(StrEnum):
    READY = "ready"
    NOT_READY = "not ready"
    STOPPED = "stopped"
    ASLEEP = "asleep"
    WAKING = "waking"
    SOAKING = "soaking"
    CRASHED = "crashed"
    """It runs again."""
    SLOW = "slow"
    STALLED = "stalled"
    NOT_SAVING = "not saving"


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
    vitals: Vitals | None = None
    """For a world that runs, and whose keeper answers."""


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
    keeper = world.keeper if world else None
    sleep = _state_of_sleeper(workload, own, keeper)
    is_held_up = not sleep and _is_held_up(workload, own, keeper)
    troubles = []
    if world:
        troubles += world_troubles(game, name, world, is_up=not is_held_up, has_slept=bool(sleep))
    # A restore also mends a pod that will not start on its snapshot. A restart or a rollback would not.
    if is_held_up and not (world and needs_restore(world)):
        troubles.append(stack_troubles.unready_workload(game, name, workload, own))

    image = game.running_image(own) or main_image(workload["spec"]["template"])
    restarts = sum(container["restartCount"] for pod in pods.current(own) for container in pods.containers(pod))
    if keeper:
        restarts += keeper.restarts_in_place
    tick = age = None
    if world and world.snapshot.time:
        tick = world.snapshot.tick
        age = max(0, int(time.time()) - world.snapshot.time)
    vitals = vitals_of(keeper, age) if keeper and keeper.is_playing else None
    return Row(name, sleep or _state_of(workload, keeper, is_held_up), image, restarts, tick, age, vitals), troubles


def _state_of_sleeper(workload: Manifest, own: list[Manifest], keeper: KeeperStatus | None) -> State | None:
    """None if it is awake, or has trouble in waking."""
    if not may_sleep(workload):
        return None
    if is_asleep(workload) or (keeper and keeper.is_falling_asleep):
        return State.ASLEEP
    remaining = pods.not_terminating(own)
    if not workload["spec"]["replicas"] or len(remaining) > 1:
        return None
    if not remaining:
        return None if pods.condition(workload, "ReplicaFailure") else State.WAKING
    age = datetime.now(UTC) - datetime.fromisoformat(remaining[0]["metadata"]["creationTimestamp"])
    is_up = is_ready(workload, own) and (not keeper or keeper.is_playing)
    is_starting = age < _LONGEST_WAKE and not is_up and not pods.failing_containers(remaining)
    return State.WAKING if is_starting else None


def _is_held_up(workload: Manifest, own: list[Manifest], keeper: KeeperStatus | None) -> bool:
    """Whether it should run, and its rollout has not ended well. A soak is no trouble."""
    if not workload["spec"]["replicas"]:
        return False
    if keeper and (keeper.has_failed_soak or not keeper.is_playing):
        return True
    return not (is_ready(workload, own) or (keeper and keeper.is_soaking))


def _state_of(workload: Manifest, keeper: KeeperStatus | None, is_held_up: bool) -> State:
    if not workload["spec"]["replicas"]:
        return State.STOPPED
    if is_held_up:
        return State.NOT_READY
    if not keeper:
        return State.READY
    if keeper.is_stalled:
        return State.STALLED
    if keeper.sicknesses:
        worst, *_ = keeper.sicknesses
        return State(worst)
    return State.SOAKING if keeper.is_soaking else State.READY
