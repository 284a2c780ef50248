"""What is wrong with a stack's workloads, nodes and backups, and the command that mends it."""

import time
from collections.abc import Iterator, Mapping

from worldstack.cluster.api import pods
from worldstack.cluster.api.nodes import pods_on_lost_nodes
from worldstack.cluster.rollout.faults import describe_fault, unready_reason
from worldstack.cluster.rollout.handovers import Cause, find_holdup
from worldstack.cluster.rollout.readiness import is_ready
from worldstack.k8s.keeper.cron_jobs import DRILL_COMPONENT, cron_job_name
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.keeper.backup.outcomes import DRILL, Outcome
from worldstack.keeper.formats.backups import GAME, volume_part
from worldstack.operations.blocking import read_blocks, where
from worldstack.operations.deployed import Deployed
from worldstack.operations.maintenance import closed_since
from worldstack.operations.status.trouble import Trouble

_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service=:NoExecute"


def missing_instances(game: Deployed) -> Iterator[Trouble]:
    for instance in game.plan.world.instances:
        if instance.id not in game.workloads:
            yield Trouble(instance.id, "is in world.toml, but not in the cluster.", f"worldstack up {game.name}")


def closed_game(game: Deployed) -> Iterator[Trouble]:
    if game.has_paused_workloads:
        what = "has been stopped by a restore of its database. If that was cut off, run it again:"
        yield Trouble("the game", what, f"worldstack snapshot restore {game.name} '*' --from BACKUP")
    elif since := closed_since(game):
        yield Trouble("the game", f"has been closed to players since {since}.", f"worldstack open {game.name}")


def blocked_commands(game: Deployed) -> Iterator[Trouble]:
    blocks = read_blocks(game)
    for command in sorted({each.command for each in blocks}):
        own = [each for each in blocks if each.command == command]
        what = f"has been blocked in {where(own)} since {min(blocks[each] for each in own)}."
        ending_options = "-- " if command.startswith("-") else ""
        yield Trouble(f"the command {command}", what, f"worldstack unblock {game.name} {ending_options}{command}")


def lost_nodes(game: Deployed, all_pods: list[Manifest]) -> Iterator[Trouble]:
    for node, its_pods in pods_on_lost_nodes(game.cluster, all_pods).items():
        # Kubernetes starts no second pod on a volume until someone says that the first has stopped.
        stuck = [pod["metadata"]["name"] for pod in its_pods if _has_volume(pod)]
        if stuck:
            what = (
                f"is lost. Worlds move by themselves, but {', '.join(stuck)} waits for it. Only once it is surely off:"
            )
            yield Trouble(f"node {node}", what, game.cluster.kubectl("taint", "node", node, _OUT_OF_SERVICE))
        else:
            what = "is lost. What ran there moves by itself, so there is nothing to do. If it will not be back:"
            yield Trouble(f"node {node}", what, game.cluster.kubectl("delete", "node", node))


def stopped_helpers(game: Deployed) -> Iterator[Trouble]:
    if all(map(game.is_stopped, game.workloads)):
        return
    planned = {key_of(each): each for each in game.plan.objects}
    for name, helper in game.helpers.items():
        key = key_of(helper)
        if helper["spec"]["replicas"] or key not in planned:
            continue
        wanted = planned[key]["spec"].get("replicas", 1)
        if wanted:
            remedy = game.cluster.kubectl("scale", key, f"--replicas={wanted}", namespace=game.namespace)
            yield Trouble(name, "has been scaled to nothing, though the game runs.", remedy)


def backup_troubles(game: Deployed, outcomes: Mapping[str, Outcome]) -> Iterator[Trouble]:
    settings = game.plan.game.backups
    if not settings:
        return
    services = [each.id for each in game.plan.world.services if each.id in game.workloads]
    volumes = [volume_part(name) for name in services if not game.is_stopped(name)]
    back_up = f"worldstack snapshot backup {game.name}"
    for part in (GAME, *volumes):
        outcome = outcomes.get(part)
        if outcome and outcome.trouble:
            yield Trouble(f"the backup of {part}", f"failed: {outcome.trouble}", back_up)
        elif outcome and outcome.age > settings.late_seconds:
            yield Trouble(f"the backup of {part}", f"is late: none for {outcome.age} s.", back_up)

    drill = outcomes.get(DRILL)
    if drill and drill.trouble:
        source = f"--from=cronjob/{cron_job_name(game.plan.world, DRILL_COMPONENT)}"
        again = game.cluster.kubectl("create", "job", f"drill-{time.time():.0f}", source, namespace=game.namespace)
        yield Trouble("the drill", f"failed: {drill.trouble}", again)


def unready_workload(game: Deployed, name: str, workload: Manifest, own: list[Manifest]) -> Trouble:
    roll_back = f"worldstack rollback {game.name}    # if a deploy caused it"
    if game.plan.sources.is_environment:  # It has no config file to take back.
        roll_back = "worldstack env up    # with a commit that works, if a deploy caused it"
    read_log = f"worldstack logs {game.name} {name}"
    holdup = find_holdup(game.cluster, workload, own)
    if holdup and holdup.cause is Cause.NO_KEEPER:
        return Trouble(name, holdup.description, f"worldstack up {game.name}    # with that setting")
    if holdup and holdup.cause in (Cause.GIVEN_BACK, Cause.FAILED_SOAK):
        return Trouble(name, holdup.description, roll_back)
    if holdup and holdup.cause is Cause.NOT_HANDED_OVER:
        force = f"worldstack restart {game.name} {name} --force    # only if that cannot be mended"
        return Trouble(name, holdup.description, force)
    if failing := pods.failing_containers(pods.current(own)):
        return Trouble(name, describe_fault(game.cluster, *failing[0]), roll_back)
    if holdup:
        return Trouble(name, holdup.description, read_log)
    if is_ready(workload, own):
        return Trouble(name, "is starting its engine again.", read_log)
    return Trouble(name, f"is not ready: {unready_reason(own)}", read_log)


def _has_volume(pod: Manifest) -> bool:
    return any("persistentVolumeClaim" in each for each in pod["spec"].get("volumes", []))
