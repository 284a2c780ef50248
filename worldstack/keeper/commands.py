"""The zipapp's commands. It is set up by the engine's own variables, and by WORLDSTACK_* ones.

A command imports what only it needs, so that the others start sooner and the sidecar takes less memory.
"""

import json
import math
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from worldstack.keeper.backup import outcomes
from worldstack.keeper.checkpoints.repair import repair_journal
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.journal import Checkpoint, Journal, KeeperError, Request
from worldstack.keeper.reporting.paging import fail_with, say
from worldstack.keeper.reporting.report import files_by_instance, report
from worldstack.keeper.store.base import NoConnectionError, Store, chunks
from worldstack.keeper.store.jetstream import JetStream
from worldstack.keeper.store.leases import read_lease
from worldstack.keeper.store.nats_connection import Connection

IDLE_SECONDS = 30
_ADMISSION_SECONDS = 30
_OF_ONE_INSTANCE = ("export", "ask", "repair")


class Commands:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._nats = Connection(variables)

    @cached_property
    def _store(self) -> Store:
        return open_store(self._variables, self._nats)

    def sidecar(self) -> None:
        from worldstack.keeper.sidecar.program import run_sidecar

        run_sidecar(self._variables, self._store, self._nats)

    def gate(self) -> None:
        from worldstack.keeper.gate.program import run_gate

        run_gate(self._variables, self._nats)

    def report(self) -> None:
        sys.stdout.writelines(report(self._store, self._nats, self._variables))

    def checkpoint(self, *instances: str) -> None:
        """The CronJob. It fails, and calls the webhook, if any world needs a person."""
        self._await_network()
        try:
            self._store.tidy()
            files = files_by_instance(self._store)
            troubles = list(self._late_backups())
        except KeeperError as error:
            troubles = [f"no checkpoint could be made: {error}"]
        else:
            for instance in instances:
                found = self._take_checkpoint(instance, files.get(instance, []))
                troubles += [f"{instance}: {trouble}" for trouble in found]
        fail_with(self._variables, troubles)

    def backups(self, command: str, *arguments: str) -> None:
        from worldstack.keeper.backup.commands import BackupCommands

        if command in ("take", "drill"):
            self._await_network()
        getattr(BackupCommands(self._variables, lambda: self._store), command)(*arguments)

    def export(self, instance: str) -> None:
        with self._repository(instance).exporting() as world:
            sys.stdout.buffer.writelines(chunks(world.content))

    def inspect(self, command: str, request: str) -> None:
        from worldstack.keeper.inspection.commands import InspectionCommands

        getattr(InspectionCommands(self._variables, self._store, request), command)()

    def rehearse(self, *instances: str) -> None:
        from worldstack.keeper.rehearsal.program import run_rehearsal

        self._await_network()
        run_rehearsal(self._variables, lambda: self._store, instances)

    def description(self, shard: str, image: str) -> None:
        """Print an image's description, or null."""
        from worldstack.keeper.store.descriptions import Descriptions

        entry = Descriptions(self._store, shard).load().get(image)
        print(entry.description.to_json() if entry else "null")

    def same_components(self, shard: str, old_image: str, new_image: str) -> None:
        """Give a new image the description of an old one, whose components are known to be the same."""
        from worldstack.keeper.store.descriptions import Descriptions, Entry

        descriptions = Descriptions(self._store, shard)
        old = descriptions.load().get(old_image)
        if old:
            descriptions.add(new_image, Entry(old.description))

    def ask(self, instance: str, request: str) -> None:
        """`request` is JSON. Without a `number` in it, the world is on standard input, which is a file."""
        asked = json.loads(request)
        outcome = Checkpoint(asked["kind"], 0, image=asked["image"], request=asked["id"])
        has_world = asked["kind"] == "restored" and not asked["number"]
        self._repository(instance).ask(
            Request(outcome, asked["for_image"], asked["may_discard"]),
            number=asked["number"],
            content=sys.stdin.buffer if has_world else None,
        )

    def withdraw(self, request_id: str, *instances: str) -> None:
        """Withdraws the request with that ID, or any request if the ID is empty."""

        def without_request(journal: Journal) -> Journal:
            if journal.request and request_id in ("", journal.request.outcome.request):
                return replace(journal, request=None)
            return journal

        for instance in instances:
            self._repository(instance).change(without_request)

    def repair(self, instance: str) -> None:
        print(json.dumps(repair_journal(self._repository(instance))))

    def idle(self) -> None:
        """Keep a pod for other commands to run in, until none has for a while. Each has a folder while it runs."""
        scratch = Path(tempfile.gettempdir())
        scratch.joinpath("started").touch()
        while any(scratch.glob("transfer.*")) or time.time() - scratch.stat().st_mtime < IDLE_SECONDS:
            time.sleep(1)

    def _await_network(self) -> None:
        """Some clusters admit a new pod through their NetworkPolicies only seconds after it has started."""
        deadline = time.monotonic() + _ADMISSION_SECONDS
        while time.monotonic() < deadline:
            try:
                self._store.stat(self._store.file_key("_"))
                self._nats.run(lambda client: client.flush())
                return
            except NoConnectionError:
                time.sleep(0.5)
            except KeeperError:
                return  # It has been reached. The command meets the same fault, and reports it.

    def _repository(self, instance: str) -> CheckpointRepository:
        return CheckpointRepository(self._store, instance, int(self._variables["WORLDSTACK_KEEP"]), say)

    def _take_checkpoint(self, instance: str, files: list[str]) -> list[str]:
        """Returns what needs a person."""
        repository = self._repository(instance)
        try:
            troubles = repository.take_checkpoint(self._stale_after(instance))
            repository.catalog.remove_orphans(files)
        except KeeperError as error:
            return [f"no checkpoint could be made: {error}"]
        if repository.catalog.was_full:
            troubles.append("the store is full, and older checkpoints were dropped to make room")
        return troubles

    def _stale_after(self, instance: str) -> float:
        """A sleeper makes no saves, and one that has just woken has yet to."""
        stale_after = int(self._variables["WORLDSTACK_STALE_AFTER"])
        if instance not in self._variables.get("WORLDSTACK_SLEEPERS", "").split():
            return stale_after
        lease = read_lease(self._store, instance)
        has_been_awake = lease and lease.holder and time.time() - lease.woke_at > stale_after
        return stale_after if has_been_awake else math.inf

    def _late_backups(self) -> Iterator[str]:
        for part in self._variables.get("WORLDSTACK_BACKUP_PARTS", "").split():
            age = outcomes.expect_runs(self._store, part).age
            if age > int(self._variables["WORLDSTACK_BACKUP_LATE_AFTER"]):
                yield f"backups are late: none of {part} has gone well for {age} s"


def open_store(variables: Mapping[str, str], nats: Connection | None = None) -> Store:
    if variables.get("CARDINAL_S3_BUCKET"):
        from worldstack.keeper.store.s3 import S3  # Only if it is used, to save memory.

        return S3(variables)
    return JetStream(variables, nats or Connection(variables))


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # Every step may be cut off, and process 1 has no default.
    command, *arguments = sys.argv[1:]
    try:
        getattr(Commands(os.environ), command)(*arguments)
    except KeeperError as error:
        if command in _OF_ONE_INSTANCE:
            sys.exit(f"worldstack: {arguments[0]}: {error}")
        sys.exit(f"worldstack: {error}")
