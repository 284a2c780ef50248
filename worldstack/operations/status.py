"""How each world is doing, and what mends it if it is not well."""

from dataclasses import dataclass
from datetime import UTC, datetime

from worldstack.cluster import pods
from worldstack.cluster.readiness import describe_fault, is_ready, unready_reason
from worldstack.errors import WorldstackError
from worldstack.k8s.objects import Manifest
from worldstack.keeper.checkpoints import Checkpoint
from worldstack.operations.checkpoints import target_of
from worldstack.operations.deployed import Deployed
from worldstack.operations.toolbox import Saved, checkpoint_job, open_toolbox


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
        Trouble(instance.id, "is in world.toml, but not in the cluster.", f"pulumi up --refresh --stack {game.name}")
        for instance in game.plan.world.instances
        if instance.id not in game.workloads
    ]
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


def _unready(game: Deployed, name: str, own: list[Manifest], containers: list[tuple[Manifest, Manifest]]) -> Trouble:
    for pod, container in containers:
        if pods.start_failure(container) or pods.last_exit(container):
            remedy = f"worldstack rollback {game.name}    # if a deploy caused it"
            return Trouble(name, describe_fault(game.cluster, pod, container), remedy)
    return Trouble(name, f"is not ready: {unready_reason(own)}", f"worldstack logs {game.name} {name}")


def _saved_worlds(game: Deployed, troubles: list[Trouble]) -> dict[str, Saved]:
    if not checkpoint_job(game):
        return {}
    try:
        with open_toolbox(game) as toolbox:
            checkpoints, requested = toolbox.checkpoints(), toolbox.requested()
            saved = toolbox.inspect(game.instances)
    except WorldstackError as error:
        troubles.append(
            Trouble("snapshots", f"cannot be read. {error}", f"kubectl --namespace {game.namespace} get pods")
        )
        return {}
    for name in game.instances:
        if name in requested:
            troubles.append(
                Trouble(
                    name,
                    "has a restore or reset waiting for its next start. Run it again, or:",
                    f"worldstack snapshot cancel {game.name} {name}",
                )
            )
        elif not game.is_stopped(name):
            own = [each for each in checkpoints if each.instance == name]
            troubles += filter(None, [_snapshot_trouble(game, name, saved[name], own)])
    return saved


def _snapshot_trouble(game: Deployed, name: str, saved: Saved, own: list[Checkpoint]) -> Trouble | None:
    since_purpose: list[Checkpoint] = []
    for each in own:
        since_purpose = [each] if each.kind in ("new", "reset", "restored") else [*since_purpose, each]
    best = max((each for each in since_purpose if each.size), key=lambda each: each.tick, default=None)
    restore = f"worldstack snapshot restore {game.name} {name} --to {target_of(best, own) if best else 'CHECKPOINT'}"
    if saved.state == "foreign":
        return Trouble(name, "has a stored object that is not a World Engine snapshot.", restore)
    if saved.state == "unreadable":
        return Trouble(name, "has a snapshot that cannot be read.", f"{restore} --discard-unreadable")
    if best and saved.state != "good":
        return Trouble(
            name,
            f"has a snapshot that is {saved.state}, which its guard will put back.",
            f"worldstack restart {game.name} {name}",
        )
    if best and saved.tick < best.tick:
        return Trouble(name, f"is at tick {saved.tick}, though it was at {best.tick} before.", restore)
    last_sign = saved.time or (own[-1].time if own else None)
    if last_sign and _age(last_sign) > game.plan.game.snapshots.checkpoints.stale_after:
        return Trouble(name, f"has not saved for {_age(last_sign)} s.", f"worldstack logs {game.name} {name}")
    return None


def _age(time: datetime) -> int:
    return max(0, int((datetime.now(UTC) - time).total_seconds()))
