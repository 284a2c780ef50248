"""How each world is doing, and what mends it if it is not well."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from worldstack.cluster import pods
from worldstack.cluster.handovers import failed_handover, obstacle
from worldstack.cluster.nodes import pods_on_lost_nodes
from worldstack.cluster.readiness import describe_fault, is_ready, unready_reason
from worldstack.errors import WorldstackError
from worldstack.k8s.objects import Manifest
from worldstack.keeper.backup_times import DRILL, Outcome
from worldstack.keeper.backups import GAME, volume_part
from worldstack.keeper.journal import COPIES, Checkpoint, Journal
from worldstack.keeper.snapshot import Snapshot
from worldstack.operations.deployed import Deployed
from worldstack.operations.keepers import NEVER_RUN, cron_jobs, open_keepers
from worldstack.operations.maintenance import closed_since


@dataclass(frozen=True)
class Trouble:
    subject: str
    what: str
    remedy: str
    """A command."""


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


def status(game: Deployed) -> tuple[list[Row], list[Trouble]]:
    troubles = [
        Trouble(instance.id, "is in world.toml, but not in the cluster.", f"worldstack up {game.name}")
        for instance in game.plan.world.instances
        if instance.id not in game.workloads
    ]
    if since := closed_since(game):
        troubles.append(
            Trouble("the game", f"has been closed to players since {since}.", f"worldstack open {game.name}")
        )
    troubles += _lost_nodes(game)
    saved = _saved_worlds(game, troubles)
    rows = []
    for name, own in game.pods().items():
        containers = [(pod, container) for pod in pods.current(own) for container in pods.containers(pod)]
        state = "stopped" if game.is_stopped(name) else "ready" if is_ready(game.workloads[name], own) else "not ready"
        if state == "not ready":
            troubles.append(_unready(game, name, own, containers))
        snapshot = saved.get(name)
        age = _age(snapshot.time) if snapshot and snapshot.time else None
        restarts = sum(container["restartCount"] for _, container in containers)
        rows.append(
            Row(name, state, game.image(name), restarts, snapshot.tick if snapshot and snapshot.time else None, age)
        )
    return rows, troubles


def _lost_nodes(game: Deployed) -> Iterator[Trouble]:
    everything = game.cluster.find("v1", "Pod", game.namespace)
    for node, own in pods_on_lost_nodes(game.cluster, everything).items():
        # Kubernetes starts no second pod on a volume until someone says that the first has stopped.
        stuck = [pod for pod in own if any("persistentVolumeClaim" in each for each in pod["spec"].get("volumes", []))]
        if stuck:
            names = ", ".join(pod["metadata"]["name"] for pod in stuck)
            what = f"is lost. Worlds move by themselves, but {names} waits for it. Only once it is surely off:"
            yield Trouble(
                f"node {node}", what, f"kubectl taint node {node} node.kubernetes.io/out-of-service=:NoExecute"
            )
        else:
            what = "is lost. What ran there moves by itself, so there is nothing to do. If it will not be back:"
            yield Trouble(f"node {node}", what, f"kubectl delete node {node}")


def _backup_troubles(game: Deployed, outcomes: Mapping[str, Outcome]) -> Iterator[Trouble]:
    if not (backups := game.plan.game.backups) or game.plan.sources.config.is_dormant:
        return
    volumes = [
        each.id for each in game.plan.world.services if each.id in game.workloads and not game.is_stopped(each.id)
    ]
    for part in (GAME, *map(volume_part, volumes), DRILL):
        outcome, subject = outcomes.get(part), "the drill" if part == DRILL else f"the backup of {part}"
        if outcome and outcome.trouble:
            again = (
                f"kubectl -n {game.namespace} create job drill --from=cronjob/{game.plan.world.project}-backup-drill"
            )
            yield Trouble(
                subject,
                f"failed: {outcome.trouble}",
                again if part == DRILL else f"worldstack snapshot backup {game.name}",
            )
        elif outcome and part != DRILL and outcome.age > backups.late_after:
            yield Trouble(subject, f"is late: none for {outcome.age} s.", f"worldstack snapshot backup {game.name}")


def _unready(game: Deployed, name: str, own: list[Manifest], containers: list[tuple[Manifest, Manifest]]) -> Trouble:
    remedy = f"worldstack rollback {game.name}    # if a deploy caused it"
    if failure := failed_handover(game.cluster, game.workloads[name], own):
        return Trouble(name, failure, remedy)
    for pod, container in containers:
        if pods.start_failure(container) or pods.last_exit(container):
            return Trouble(name, describe_fault(game.cluster, pod, container), remedy)
    return Trouble(
        name,
        f"is not ready: {obstacle(game.cluster, own) or unready_reason(own)}",
        f"worldstack logs {game.name} {name}",
    )


def _saved_worlds(game: Deployed, troubles: list[Trouble]) -> dict[str, Snapshot]:
    if not cron_jobs(game, "checkpoints"):
        return {}
    try:
        with open_keepers(game) as keepers:
            stored = keepers.report()
            troubles += _backup_troubles(game, keepers.backup_outcomes)
    except WorldstackError as error:
        troubles.append(
            Trouble("snapshots", f"cannot be read. {error}", f"kubectl --namespace {game.namespace} get pods")
        )
        return {}
    for name in game.instances:
        own = stored.get(name, NEVER_RUN)
        if own.journal.request:
            what = "has a restore or reset that is not done yet, and waits for its next start. Run it again, or:"
            troubles.append(Trouble(name, what, f"worldstack snapshot cancel {game.name} {name}"))
        elif not game.is_stopped(name):
            troubles += filter(None, [_snapshot_trouble(game, name, own.journal, own.snapshot)])
    return {name: each.snapshot for name, each in stored.items()}


def _snapshot_trouble(game: Deployed, name: str, journal: Journal, saved: Snapshot) -> Trouble | None:
    copies: list[Checkpoint] = []
    shrunk_from = None
    for each in journal.since_fresh_start:
        copies = [each] if each.kind == "restored" else [*copies, each] if each.kind in COPIES else copies
        if each.kind not in ("scheduled", "recent"):  # Any later start accepts the smaller world.
            shrunk_from = copies[-1] if each.kind == "shrunk" and copies else None
    best = shrunk_from or max(copies, key=lambda each: each.tick, default=None)
    restore = f"worldstack snapshot restore {game.name} {name} --to {best.number if best else 'CHECKPOINT'}"
    if saved.state == "foreign":
        return Trouble(name, "has a stored object that is not a World Engine snapshot.", restore)
    if saved.state == "unreadable":
        return Trouble(name, "has a snapshot that cannot be read.", f"{restore} --discard-unreadable")
    if best and (saved.state != "good" or journal.is_replacing):
        what = "has a snapshot that is not its world, which its keeper will put back."
        return Trouble(name, what, f"worldstack restart {game.name} {name}")
    if shrunk_from:
        return Trouble(name, "came up much smaller than it was. If that is meant, restart it. If not:", restore)
    if best and saved.tick < best.tick:
        return Trouble(name, f"is at tick {saved.tick}, though it was at {best.tick} before.", restore)
    last_sign = saved.time or max((each.time for each in journal.checkpoints), default=0)
    if last_sign and _age(last_sign) > game.plan.game.snapshots.checkpoints.stale_after:
        return Trouble(name, f"has not saved for {_age(last_sign)} s.", f"worldstack logs {game.name} {name}")
    return None


def _age(since: int) -> int:
    return max(0, int(time.time()) - since)
