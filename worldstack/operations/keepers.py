"""Reaching a game's store as its shards do: through a keeper, which has their address and credentials."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

from worldstack.cluster.api.execute import execute
from worldstack.cluster.api.keeper_status import ask_keeper
from worldstack.cluster.rollout.scratch_pods import scratch_pod
from worldstack.errors import WorldstackError
from worldstack.k8s.keeper.cron_jobs import DRILL_COMPONENT
from worldstack.k8s.keeper.pods import KEEPER_COMMAND
from worldstack.k8s.objects.common import COMPONENT_LABEL, INSTANCE_LABEL, PROJECT_LABEL, Manifest
from worldstack.k8s.objects.workloads import KEEPER_CONTAINER
from worldstack.keeper.backup.outcomes import Outcome
from worldstack.keeper.formats.backups import StoredBackup
from worldstack.keeper.formats.journal import Journal
from worldstack.keeper.formats.paths import SCRATCH
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.formats.status import KeeperStatus
from worldstack.operations.deployed import Deployed

_LIFETIME = 24 * 3600
"""Of a pod of our own. It ends by itself within a minute of our last command."""


@dataclass(frozen=True)
class Stored:
    """All that the store has of an instance."""

    journal: Journal
    snapshot: Snapshot
    is_journal_damaged: bool = False
    """`journal` is then empty."""
    keeper: KeeperStatus | None = None
    """That of the pod with the lease, if it answers."""


NEVER_RUN = Stored(Journal(), Snapshot("absent"))


class Keepers:
    """Every request made through one of these has the same ID, by which its outcome is found."""

    def __init__(self, game: Deployed, pods: ExitStack, may_discard: bool, is_forced: bool) -> None:
        self.is_forced = is_forced
        """Whether a world is replaced even if its engine cannot be stopped safely."""
        self.game, self._pods, self._may_discard = game, pods, may_discard
        self.request_id = secrets.token_hex(8)
        self._own_pod: Manifest | None = None
        self.backup_outcomes: dict[str, Outcome] = {}
        """As of the last report."""

    def report(self) -> dict[str, Stored]:
        """By instance, those that have been removed included."""
        pod = self._sidecar_pod()  # Asking the keeper that runs there saves the start of another Python.
        text = ask_keeper(self.game.cluster, pod, "/report") if pod else self._run("report")
        *found, last = [*map(json.loads, text.splitlines())] or [{}]
        if error := last.get("error", "the keeper stopped before it had answered"):
            raise WorldstackError(error)
        self.backup_outcomes = {part: Outcome(**each) for part, each in last.get("backups", {}).items()}
        return {each["instance"]: _stored(each) for each in found}

    def repair(self, instance: str) -> bool:
        """Returns whether its journal was damaged."""
        return bool(json.loads(self._run("repair", instance)))

    def backups(self) -> list[StoredBackup]:
        """Those in the tier's store, oldest first."""
        if not cron_jobs(self.game, DRILL_COMPONENT):
            return []
        return [StoredBackup(**each) for each in json.loads(self._run("backups", "show"))]

    def unpack(self, backup: str, instances: Sequence[str], with_database: bool, into: IO[bytes]) -> None:
        """Write part of one of those as a zip."""
        self._run("backups", "unpack", backup, "true" * with_database, *instances, stdout=into)

    def export(self, instance: str, into: IO[bytes]) -> None:
        """Write the world that the instance would start from: nothing, if that is an empty one."""
        self._run("export", instance, stdout=into)

    def request(
        self, instance: str, *, number: int = 0, world: IO[bytes] | None = None, image: str = "", for_image: str = ""
    ) -> None:
        """Have the instance's next boot go to a checkpoint, to a world that `image` saved, or else to nothing."""
        kind = "restored" if number or world else "reset"
        asked = {"id": self.request_id, "kind": kind, "number": number, "image": image, "for_image": for_image}
        self._run("ask", instance, json.dumps(asked | {"may_discard": self._may_discard}), stdin=world)

    def withdraw(self, instances: Sequence[str], *, anyones: bool = False) -> None:
        self._run("withdraw", "" if anyones else self.request_id, *instances)

    def _run(self, *arguments: str, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> str:
        sidecar = self._sidecar_pod(arguments[1:2])
        pod, container = (sidecar, KEEPER_CONTAINER) if sidecar else (self._started_pod(), None)
        return execute(self.game.cluster, pod, [*KEEPER_COMMAND, *arguments], stdin, stdout, SCRATCH, container)

    def _sidecar_pod(self, preferred: Sequence[str] = ()) -> Manifest | None:
        selector = f"{PROJECT_LABEL}={self.game.plan.world.project},{INSTANCE_LABEL}"
        for narrowed in [*(f"{selector}={name}" for name in preferred if name in self.game.instances), selector]:
            for pod in self.game.cluster.find("v1", "Pod", self.game.namespace, narrowed):
                # The keeper answers by the time that the engine's container has started.
                states = {each["name"]: each["state"] for each in pod["status"].get("initContainerStatuses", [])}
                has_begun = any(each.get("containerID") for each in pod["status"].get("containerStatuses", []))
                if (
                    "running" in states.get(KEEPER_CONTAINER, {})
                    and has_begun
                    and "deletionTimestamp" not in pod["metadata"]
                ):
                    return pod
        return None

    def _started_pod(self) -> Manifest:
        """A CronJob's, as deployed, so it reaches the same store whatever the checkout says."""
        live = self._own_pod and self.game.cluster.get(self._own_pod)
        if live and live["status"]["phase"] == "Running":
            return live
        if not (jobs := cron_jobs(self.game, DRILL_COMPONENT) or cron_jobs(self.game, "checkpoints")):
            raise WorldstackError(
                f"Stack {self.game.name} keeps no checkpoints: its tier saves nothing, or has no guard."
            )
        template = jobs[0]["spec"]["jobTemplate"]["spec"]["template"]
        container = template["spec"]["containers"][0]
        container["command"] = [*KEEPER_COMMAND, "idle"]
        pod = scratch_pod(self.game.cluster, self.game.namespace, "keeper", template, _LIFETIME)
        self._own_pod = self._pods.enter_context(pod)
        return self._own_pod


def _stored(line: dict[str, Any]) -> Stored:
    keeper = KeeperStatus.from_fields(line["keeper"]) if line.get("keeper") else None
    journal, snapshot = Journal.from_json(line["journal"]), Snapshot(**line["snapshot"])
    return Stored(journal, snapshot, line.get("is_journal_damaged", False), keeper)


def cron_jobs(game: Deployed, component: str) -> list[Manifest]:
    return [
        each
        for each in game.owned("batch/v1", "CronJob")
        if each["metadata"]["labels"].get(COMPONENT_LABEL) == component
    ]


@contextmanager
def open_keepers(game: Deployed, may_discard: bool = False, force: bool = False) -> Iterator[Keepers]:
    game.select(None)  # Refuses a stack that is not deployed.
    with ExitStack() as pods:
        yield Keepers(game, pods, may_discard, force)
