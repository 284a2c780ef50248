"""Reaching a game's NATS as its shards do: from a pod beside them, with their address and credentials."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO

from worldstack.cluster.execute import checksum, execute
from worldstack.cluster.scratch import scratch_pod
from worldstack.errors import WorldstackError
from worldstack.k8s.guard import SCRATCH, SCRIPTS, checkpoints_name
from worldstack.k8s.objects import Manifest
from worldstack.keeper.checkpoints import Checkpoint
from worldstack.operations.deployed import Deployed

_LIFETIME = 2 * 3600


@dataclass(frozen=True)
class Saved:
    """The engine's own snapshot of an instance."""

    state: str
    """good, wiped, absent, foreign or unreadable."""
    tick: int
    time: datetime | None


@dataclass(frozen=True)
class Toolbox:
    game: Deployed
    pod: Manifest

    def _run(self, *arguments: str, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> str:
        command = ["/bin/sh", f"{SCRIPTS}/tool.sh", *arguments]
        return execute(self.game.cluster, self.pod, command, stdin, stdout, SCRATCH)

    def checkpoints(self) -> list[Checkpoint]:
        """Each instance's from oldest to newest."""
        return [Checkpoint.parse(name) for name in self._run("names").splitlines() if name.split(",")[1] != "request"]

    def requested(self) -> set[str]:
        """The instances that a restore or reset is waiting for."""
        return {parts[0] for name in self._run("names").splitlines() if (parts := name.split(","))[1] == "request"}

    def inspect(self, instances: Sequence[str]) -> dict[str, Saved]:
        rows = map(str.split, self._run("inspect", *instances).splitlines())
        return {
            name: Saved(state, int(tick), datetime.fromtimestamp(int(time), UTC) if int(time) else None)
            for name, state, tick, time in rows
        }

    def export(self, instance: str, into: IO[bytes]) -> None:
        """Write the world that the instance would start from: nothing, if that is an empty one."""
        self._run("export", instance, stdout=into)

    def request_import(self, instance: str, world: IO[bytes], image: str) -> None:
        self._run("import", instance, checksum(world), image, stdin=world)

    def request_restore(self, checkpoint: Checkpoint, when_running: str = "") -> None:
        self._run("restore", checkpoint.instance, checkpoint.name, when_running)

    def request_reset(self, instance: str) -> None:
        self._run("reset", instance)

    def withdraw(self, instances: Sequence[str]) -> None:
        self._run("withdraw", *instances)


def checkpoint_job(game: Deployed) -> Manifest | None:
    name = checkpoints_name(game.plan.world.project)
    return next((each for each in game.owned("batch/v1", "CronJob") if each["metadata"]["name"] == name), None)


@contextmanager
def open_toolbox(game: Deployed, may_discard: bool = False) -> Iterator[Toolbox]:
    """The pod is the checkpoint job's, as deployed, so it reaches the same NATS whatever the checkout says."""
    if not game.instances or not (job := checkpoint_job(game)):
        raise WorldstackError(
            f"Stack {game.name} keeps no checkpoints: they need snapshots in JetStream, with the guard on."
        )
    template = job["spec"]["jobTemplate"]["spec"]["template"]
    tool = template["spec"]["containers"][0]
    tool["command"] = ["sleep", str(_LIFETIME)]
    tool["env"].append({"name": "WORLDSTACK_MAY_DISCARD", "value": "yes" if may_discard else ""})
    with scratch_pod(game.cluster, game.namespace, "toolbox", template, _LIFETIME) as pod:
        yield Toolbox(game, pod)
