"""How each world is doing, and what mends it if it is not well."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from worldstack.cluster.api import pods
from worldstack.cluster.api.nodes import pods_on_lost_nodes
from worldstack.cluster.rollout.faults import describe_fault, unready_reason
from worldstack.cluster.rollout.handovers import Cause, find_holdup
from worldstack.cluster.rollout.readiness import is_ready
from worldstack.errors import WorldstackError
from worldstack.k8s.keeper.cron_jobs import cron_job_name
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.keeper.backup.outcomes import DRILL, Outcome
from worldstack.keeper.formats.backups import GAME, volume_part
from worldstack.operations.deployed import Deployed
from worldstack.operations.keepers import NEVER_RUN, Stored, cron_jobs, open_keepers
from worldstack.operations.maintenance import closed_since
from worldstack.operations.status.stale_secrets import stale_secrets
from worldstack.operations.status.traffic import Traffic, traffic_of
from worldstack.operations.status.troubles import Trouble, needs_restore, world_troubles

_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service=:NoExecute"


@dataclass(frozen=True)
class Row:
    name: str
    state: str
    image: str
    restarts: int
    tick: int | None
    """Of the last save."""
    snapshot_age: int | None
    """In seconds."""


@dataclass(frozen=True)
class Status:
    workloads: list[Row]
    troubles: list[Trouble]
    helpers: list[Row]
    traffic: Traffic | None
    backup_age: int | None
    """Seconds since the last backup that went well."""


def status(game: Deployed) -> Status:
    troubles = [
        Trouble(instance.id, "is in world.toml, but not in the cluster.", f"worldstack up {game.name}")
        for instance in game.plan.world.instances
        if instance.id not in game.workloads
    ]
    if since := closed_since(game):
        troubles.append(
            Trouble("the game", f"has been closed to players since {since}.", f"worldstack open {game.name}")
        )
    everything = game.cluster.find("v1", "Pod", game.namespace)
    index = pods.PodIndex(everything)
    troubles += _lost_nodes(game, everything)
    helpers = [_row(game, name, each, index.of(each), None, troubles) for name, each in game.helpers.items()]
    troubles += _stopped_helpers(game)
    is_store_away = any(row.name == "nats" and row.state != "ready" for row in helpers)
    with ThreadPoolExecutor(1) as beside:
        traffic = beside.submit(traffic_of, game, index)
        saved, backup = (
            ({}, None) if is_store_away and game.plan.game.snapshots.storage != "s3" else _saved_worlds(game, troubles)
        )
    rows = [_row(game, name, each, index.of(each), saved.get(name), troubles) for name, each in game.workloads.items()]
    troubles += (
        Trouble(name, f"read Secret {secret} before it changed.", f"worldstack restart {game.name} {name}")
        for name, secret in stale_secrets(game, index)
    )
    return Status(rows, troubles, helpers, traffic.result(), backup.age if backup and backup.succeeded else None)


def _row(
    game: Deployed, name: str, workload: Manifest, own: list[Manifest], stored: Stored | None, troubles: list[Trouble]
) -> Row:
    containers = [(pod, container) for pod in pods.current(own) for container in pods.containers(pod)]
    state = "stopped" if not workload["spec"]["replicas"] else "ready" if is_ready(workload, own) else "not ready"
    if state == "ready" and stored and stored.keeper and not stored.keeper.is_playing:
        state = "not ready"
    troubles += world_troubles(game, name, stored, is_up=state != "not ready") if stored else []
    # What mends its snapshot also mends a pod that will not start on it, and a restart or a rollback would not.
    if state == "not ready" and not (stored and needs_restore(stored)):
        troubles.append(_unready(game, name, workload, own, containers))
    image = game.running_image(own) or workload["spec"]["template"]["spec"]["containers"][0]["image"]
    restarts = sum(container["restartCount"] for _, container in containers)
    saved = stored.snapshot if stored else None
    return Row(
        name, state, image, restarts, *((saved.tick, _age(saved.time)) if saved and saved.time else (None, None))
    )


def _stopped_helpers(game: Deployed) -> Iterator[Trouble]:
    if all(map(game.is_stopped, game.workloads)):
        return
    planned = {key_of(each): each for each in game.plan.objects}
    for name, helper in game.helpers.items():
        if helper["spec"]["replicas"] or (key := key_of(helper)) not in planned:
            continue
        if replicas := planned[key]["spec"].get("replicas", 1):
            remedy = game.cluster.kubectl("scale", key, f"--replicas={replicas}", namespace=game.namespace)
            yield Trouble(name, "has been scaled to nothing, though the game runs.", remedy)


def _lost_nodes(game: Deployed, everything: list[Manifest]) -> Iterator[Trouble]:
    for node, own in pods_on_lost_nodes(game.cluster, everything).items():
        # Kubernetes starts no second pod on a volume until someone says that the first has stopped.
        stuck = [pod for pod in own if any("persistentVolumeClaim" in each for each in pod["spec"].get("volumes", []))]
        if stuck:
            names = ", ".join(pod["metadata"]["name"] for pod in stuck)
            what = f"is lost. Worlds move by themselves, but {names} waits for it. Only once it is surely off:"
            yield Trouble(f"node {node}", what, game.cluster.kubectl("taint", "node", node, _OUT_OF_SERVICE))
        else:
            what = "is lost. What ran there moves by itself, so there is nothing to do. If it will not be back:"
            yield Trouble(f"node {node}", what, game.cluster.kubectl("delete", "node", node))


def _backup_troubles(game: Deployed, outcomes: Mapping[str, Outcome]) -> Iterator[Trouble]:
    if not (backups := game.plan.game.backups):
        return
    volumes = [
        each.id for each in game.plan.world.services if each.id in game.workloads and not game.is_stopped(each.id)
    ]
    for part in (GAME, *map(volume_part, volumes), DRILL):
        outcome, subject = outcomes.get(part), "the drill" if part == DRILL else f"the backup of {part}"
        if outcome and outcome.trouble:
            source = f"--from=cronjob/{cron_job_name(game.plan.world, 'backup-drill')}"
            again = game.cluster.kubectl("create", "job", f"drill-{time.time():.0f}", source, namespace=game.namespace)
            yield Trouble(
                subject,
                f"failed: {outcome.trouble}",
                again if part == DRILL else f"worldstack snapshot backup {game.name}",
            )
        elif outcome and part != DRILL and outcome.age > backups.late_after:
            yield Trouble(subject, f"is late: none for {outcome.age} s.", f"worldstack snapshot backup {game.name}")


def _unready(
    game: Deployed, name: str, workload: Manifest, own: list[Manifest], containers: list[tuple[Manifest, Manifest]]
) -> Trouble:
    remedy = f"worldstack rollback {game.name}    # if a deploy caused it"
    holdup = find_holdup(game.cluster, workload, own)
    if holdup and holdup.cause is Cause.GIVEN_BACK:
        return Trouble(name, holdup.description, remedy)
    if holdup and holdup.cause is Cause.NOT_HANDED_OVER:
        force = f"worldstack restart {game.name} {name} --force    # only if that cannot be mended"
        return Trouble(name, holdup.description, force)
    for pod, container in containers:
        if pods.start_failure(container) or pods.last_exit(container):
            return Trouble(name, describe_fault(game.cluster, pod, container), remedy)
    what = holdup.description if holdup else f"is not ready: {unready_reason(own)}"
    return Trouble(name, what, f"worldstack logs {game.name} {name}")


def _saved_worlds(game: Deployed, troubles: list[Trouble]) -> tuple[dict[str, Stored], Outcome | None]:
    if not cron_jobs(game, "checkpoints") or game.plan.sources.config.is_dormant:
        return {}, None
    try:
        with open_keepers(game) as keepers:
            stored = keepers.report()
            troubles += _backup_troubles(game, keepers.backup_outcomes)
    except WorldstackError as error:
        troubles.append(
            Trouble(
                "snapshots", f"cannot be read. {error}", game.cluster.kubectl("get", "pods", namespace=game.namespace)
            )
        )
        return {}, None
    return {name: stored.get(name, NEVER_RUN) for name in game.instances}, keepers.backup_outcomes.get(GAME)


def _age(since: int) -> int:
    return max(0, int(time.time()) - since)
