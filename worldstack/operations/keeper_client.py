"""Reaching a game's store as its shards do: by running the keeper's commands in a pod that has their credentials."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import IO, Any, Literal

from pydantic import TypeAdapter

from worldstack.cluster.api import pods
from worldstack.cluster.api.execute import execute
from worldstack.cluster.api.keeper_status import ask_keeper, is_keeper_running
from worldstack.cluster.rollout.scratch_pods import scratch_pod
from worldstack.errors import WorldstackError
from worldstack.field_paths import value_at
from worldstack.k8s.keeper.cron_jobs import CHECKPOINTS_COMPONENT, DRILL_COMPONENT
from worldstack.k8s.keeper.pods import CODE_VOLUME, KEEPER_COMMAND, code_name
from worldstack.k8s.objects.common import INSTANCE_LABEL, PROJECT_LABEL, Manifest
from worldstack.k8s.objects.workloads import KEEPER_CONTAINER
from worldstack.keeper.backup.outcomes import Outcome
from worldstack.keeper.formats.backups import StoredBackup
from worldstack.keeper.formats.description import Description
from worldstack.keeper.formats.inspection import WorldChanges, WorldContents
from worldstack.keeper.formats.journal import Journal
from worldstack.keeper.formats.paths import SCRATCH
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.formats.status import KeeperStatus
from worldstack.operations.deployed import Deployed

_OWN_POD_SECONDS = 24 * 3600
"""The longest that a pod of our own may live. It ends by itself within a minute of our last command."""


@dataclass(frozen=True)
class StoredWorld:
    """All that the store has of an instance."""

    journal: Journal
    snapshot: Snapshot
    is_journal_damaged: bool = False
    """`journal` is then empty."""
    keeper: KeeperStatus | None = None
    """The status of the pod with the lease, if it answers."""


NEVER_RUN = StoredWorld(Journal(), Snapshot("absent"))


@dataclass(frozen=True)
class StoreContents:
    worlds: dict[str, StoredWorld]
    """By instance, those that have been removed from the stack included."""
    backup_outcomes: dict[str, Outcome]


@dataclass(frozen=True)
class BootRequest:
    """What an instance's next boot is asked to do. The fields are those of the keeper's `ask` command."""

    id: str
    kind: Literal["restored", "reset"]
    number: int = 0
    """The checkpoint to go back to. Without one, the world to restore is sent with the request."""
    image: str = ""
    """The image that saved the world which is sent, if known."""
    for_image: str = ""
    """If given, the request waits for a boot of this image."""
    may_discard: bool = False


class KeeperClient:
    def __init__(self, game: Deployed, cleanup: ExitStack) -> None:
        self.game = game
        self._cleanup = cleanup
        self._started_pod: Manifest | None = None
        self._descriptions: dict[tuple[str, str], Description | None] = {}

    def read_store(self) -> StoreContents:
        lines = [json.loads(line) for line in self._report().splitlines()]
        if not lines or "error" not in lines[-1]:
            raise WorldstackError("the keeper stopped before it had answered")
        *instances, summary = lines
        if summary["error"]:
            raise WorldstackError(summary["error"])
        return StoreContents(
            worlds={each["instance"]: _stored_world(each) for each in instances},
            backup_outcomes={part: Outcome(**fields) for part, fields in summary.get("backups", {}).items()},
        )

    def _report(self) -> str:
        """Asking a keeper that already runs saves the start of another Python."""
        sidecar = self._sidecar_pod(includes_sleepers=True)
        if sidecar:
            try:
                return ask_keeper(self.game.cluster, sidecar, "/report")
            except WorldstackError:
                if not self._may_sleep(sidecar):  # One that may sleep can have gone since it was listed.
                    raise
        return self._run("report")

    def export_world(self, instance: str, into: IO[bytes]) -> None:
        """Write the world that the instance would start from. Nothing is written if that is an empty one."""
        self._run("export", instance, near=instance, stdout=into)

    def ask(self, instance: str, request: BootRequest, world: IO[bytes] | None = None) -> None:
        self._run("ask", instance, json.dumps(asdict(request)), near=instance, stdin=world)

    def withdraw(self, instances: Sequence[str], request_id: str = "") -> None:
        """Withdraw the request with that ID, or without an ID whichever one waits."""
        self._run("withdraw", request_id, *instances)

    def repair(self, instance: str) -> bool:
        """Returns whether its journal was damaged."""
        return bool(json.loads(self._run("repair", instance, near=instance)))

    def backups(self) -> list[StoredBackup]:
        """List those in the tier's store, oldest first."""
        if not self.game.cron_jobs(DRILL_COMPONENT):
            return []
        return [StoredBackup(**fields) for fields in json.loads(self._run("backups", "show"))]

    def export_backup(self, backup: str, instances: Sequence[str], with_database: bool, into: IO[bytes]) -> None:
        """Write a part of a stored backup as a zip."""
        self._run_in_own_pod("backups", "unpack", backup, "true" if with_database else "", *instances, stdout=into)

    @cached_property
    def has_our_code(self) -> bool:
        """Whether the stack was last deployed by this worldstack, so that its keeper has every command of ours."""
        volumes = self._pod_template()["spec"]["volumes"]
        return bool(value_at(volumes, (CODE_VOLUME, "configMap", "name")) == code_name(self.game.plan.world))

    def description(self, instance: str, image: str) -> Description | None:
        """Read what a rehearsal has recorded of an image's components."""
        if not (self.game.plan.game.has_rehearsal and self.has_our_code):
            return None
        key = (self.game.shard_of(instance), image)
        if key not in self._descriptions:
            fields = json.loads(self._run_in_own_pod("description", *key))
            self._descriptions[key] = Description.from_fields(fields) if fields else None
        return self._descriptions[key]

    def note_same_components(self, shard: str, old_image: str, new_image: str) -> None:
        self._run("same_components", shard, old_image, new_image, near=shard)

    def show(self, saves: Mapping[str, Sequence[str]], text: str = "", limit: int = 0) -> list[WorldContents]:
        """`saves` has the name of one save for each instance."""
        lines = self._inspect("show", saves, text, limit, zipped=None)
        return list(map(TypeAdapter(WorldContents).validate_json, lines))

    def diff(
        self, saves: Mapping[str, Sequence[str]], text: str, limit: int, zipped: IO[bytes] | None
    ) -> list[WorldChanges]:
        """`saves` has the names of two saves for each instance. `zipped` is the zip that a name may stand for."""
        lines = self._inspect("diff", saves, text, limit, zipped)
        return list(map(TypeAdapter(WorldChanges).validate_json, lines))

    def _inspect(
        self, command: str, saves: Mapping[str, Sequence[str]], text: str, limit: int, zipped: IO[bytes] | None
    ) -> list[str]:
        if not self.has_our_code:
            raise WorldstackError(f"Stack {self.game.name} runs the keeper of another worldstack. Deploy it first.")
        request = json.dumps({"saves": saves, "text": text, "limit": limit})
        return self._run_in_own_pod("inspect", command, request, stdin=zipped).splitlines()

    def _run_in_own_pod(self, *arguments: str, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> str:
        """Run a command in a pod of our own, so that it takes no disk or memory that a live world needs."""
        return execute(self.game.cluster, self._own_pod(), [*KEEPER_COMMAND, *arguments], stdin, stdout, SCRATCH)

    def _run(
        self, *arguments: str, near: str | None = None, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None
    ) -> str:
        """Run a command in the keeper of instance `near`, or else in any keeper, or else in a pod of our own."""
        sidecar = self._sidecar_pod(near)
        if near and not sidecar:
            sidecar = self._sidecar_pod()
        if not sidecar:
            return self._run_in_own_pod(*arguments, stdin=stdin, stdout=stdout)
        command = [*KEEPER_COMMAND, *arguments]
        return execute(self.game.cluster, sidecar, command, stdin, stdout, SCRATCH, KEEPER_CONTAINER)

    def _sidecar_pod(self, instance: str | None = None, includes_sleepers: bool = False) -> Manifest | None:
        """Find a pod whose keeper answers, which it does by the time that the engine's container has started."""
        of_instance = f"{INSTANCE_LABEL}={instance}" if instance else INSTANCE_LABEL
        selector = f"{PROJECT_LABEL}={self.game.plan.world.project},{of_instance}"
        for pod in pods.not_terminating(self.game.cluster.find("v1", "Pod", self.game.namespace, selector)):
            if self._may_sleep(pod) and not includes_sleepers:  # It could go in the middle of a command.
                continue
            if is_keeper_running(pod) and pods.has_started_main_container(pod):
                return pod
        return None

    def _may_sleep(self, pod: Manifest) -> bool:
        return self.game.may_sleep(pod["metadata"]["labels"][INSTANCE_LABEL])

    def _own_pod(self) -> Manifest:
        if self._started_pod:
            live = self.game.cluster.get(self._started_pod)
            if live and live["status"]["phase"] == "Running":
                return live
        template = self._pod_template()
        template["spec"]["containers"][0]["command"] = [*KEEPER_COMMAND, "idle"]
        pod = scratch_pod(self.game.cluster, self.game.namespace, "keeper", template, _OWN_POD_SECONDS)
        self._started_pod = self._cleanup.enter_context(pod)
        return self._started_pod

    def _pod_template(self) -> Manifest:
        """Read a deployed CronJob's, which reaches the right store whatever the checkout says."""
        cron_jobs = self.game.cron_jobs(DRILL_COMPONENT) or self.game.cron_jobs(CHECKPOINTS_COMPONENT)
        if not cron_jobs:
            raise WorldstackError(
                f"Stack {self.game.name} keeps no checkpoints: its tier saves nothing, or sets snapshots.guard = false."
            )
        template: Manifest = cron_jobs[0]["spec"]["jobTemplate"]["spec"]["template"]
        return template


@contextmanager
def keeper_client(game: Deployed) -> Iterator[KeeperClient]:
    """Give a client, and afterwards delete any pod that it has started."""
    game.require_deployed()
    with ExitStack() as cleanup:
        yield KeeperClient(game, cleanup)


def _stored_world(fields: dict[str, Any]) -> StoredWorld:
    return StoredWorld(
        journal=Journal.from_json(fields["journal"]),
        snapshot=Snapshot(**fields["snapshot"]),
        is_journal_damaged=fields.get("is_journal_damaged", False),
        keeper=KeeperStatus.from_fields(fields["keeper"]) if fields.get("keeper") else None,
    )
