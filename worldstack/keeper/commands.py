"""The zipapp's commands. It is set up by the engine's own variables, and by WORLDSTACK_* ones."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from worldstack.keeper.backup import outcomes
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.journal import Checkpoint, KeeperError, Request
from worldstack.keeper.formats.paths import PORT, SCRATCH, SEEDED
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.gate.control import Gate
from worldstack.keeper.reporting.metrics import StoredMetrics, serve_metrics
from worldstack.keeper.reporting.paging import fail_with, say
from worldstack.keeper.reporting.server import serve
from worldstack.keeper.sidecar.announcer import Announcer
from worldstack.keeper.sidecar.bucket import BucketWatch
from worldstack.keeper.sidecar.fence import Fence
from worldstack.keeper.sidecar.sidecar import Patience, Sidecar
from worldstack.keeper.sidecar.trial import Trial
from worldstack.keeper.sidecar.turn import Turn
from worldstack.keeper.store.base import Store, chunks
from worldstack.keeper.store.jetstream import JetStream
from worldstack.keeper.store.nats_connection import Connection

IDLE_SECONDS = 30


class Commands:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables, self._nats = variables, Connection(variables)

    @cached_property
    def _store(self) -> Store:
        return open_store(self._variables, self._nats)

    def sidecar(self) -> None:
        instance, image = self._variables["CARDINAL_SHARD_ID"], self._variables.get("WORLDSTACK_IMAGE", "")
        keeper, limit = self._keeper(instance), float(self._variables["WORLDSTACK_SHRINK_LIMIT"])
        recover = _recover if "WORLDSTACK_BACKUPS" in self._variables else None
        trial = Trial(keeper, lambda: "" if Path(SEEDED, instance).exists() else image, limit, recover)
        subjects, pod = Subjects(self._variables), self._variables["POD_UID"]
        announcer = Announcer(self._nats, subjects, instance, pod, self._variables["POD_IP"])
        turn = Turn(keeper, self._nats, subjects, pod)
        patience = Patience(int(self._variables["WORLDSTACK_BOOT_TIMEOUT"]), "WORLDSTACK_QUIET" in self._variables)
        fence = Fence((self._variables["KUBERNETES_SERVICE_HOST"], int(self._variables["KUBERNETES_SERVICE_PORT"])))
        sidecar = Sidecar(keeper, trial, turn, announcer, fence, patience)
        threading.Thread(target=fence.watch, args=[sidecar.open_run], daemon=True).start()
        if isinstance(self._store, JetStream):
            watch = BucketWatch(
                self._store,
                self._keeper(instance),
                lambda: turn.is_ours,
                sidecar.open_run,
                Path(SCRATCH, "bucket.json"),
            )
            threading.Thread(target=watch.run, daemon=True).start()
        stored = StoredMetrics(self._keeper(instance), has_backups=bool(recover))
        serve_metrics(
            self._variables,
            lambda: ((name, instance, value) for name, value in (sidecar.metrics() | stored.values()).items()),
        )
        serve("127.0.0.1", PORT, {**_answers(sidecar), b"/report": self._report})
        sidecar.watch()

    def gate(self) -> None:
        gate = Gate(self._nats, Subjects(self._variables), self._variables["POD_UID"])
        serve_metrics(self._variables, gate.metrics)
        gate.run()

    def report(self) -> None:
        sys.stdout.writelines(self._report())

    def checkpoint(self, *instances: str) -> None:
        """The CronJob. It fails, and calls the webhook, if any world needs a person."""
        troubles: list[str] = []
        try:
            self._store.tidy()
            files = self._files()
            troubles += self._late_backups()
        except KeeperError as error:
            troubles, instances = [f"no checkpoint could be made: {error}"], ()
        for keeper in map(self._keeper, instances):
            try:
                found = keeper.take_checkpoint(int(self._variables["WORLDSTACK_STALE_AFTER"]))
                found += ["the store is full, and older checkpoints were dropped to make room"] * keeper.was_full
                keeper.remove_orphans(files.get(keeper.instance, []))
            except KeeperError as error:
                found = [f"no checkpoint could be made: {error}"]
            troubles += (f"{keeper.instance}: {each}" for each in found)
        fail_with(self._variables, troubles)

    def backups(self, command: str, *arguments: str) -> None:
        from worldstack.keeper.backup.commands import BackupCommands  # Only here, to save the sidecar's memory.

        getattr(BackupCommands(self._variables, lambda: self._store), command)(*arguments)

    def export(self, instance: str) -> None:
        with self._keeper(instance).exporting() as world:
            sys.stdout.buffer.writelines(chunks(world))

    def ask(self, instance: str, request: str) -> None:
        """`request` is JSON. Without a `number` in it, the world is on standard input, which is a file."""
        asked = json.loads(request)
        outcome = Checkpoint(asked["kind"], 0, image=asked["image"], request=asked["id"])
        content = sys.stdin.buffer if asked["kind"] == "restored" and not asked["number"] else None
        self._keeper(instance).ask(
            Request(outcome, asked["for_image"], asked["may_discard"]), number=asked["number"], content=content
        )

    def withdraw(self, request_id: str, *instances: str) -> None:
        """That request, or any if the ID is empty."""
        for keeper in map(self._keeper, instances):
            keeper.change(
                lambda journal: (
                    replace(journal, request=None)
                    if journal.request and request_id in ("", journal.request.outcome.request)
                    else journal
                )
            )

    def idle(self) -> None:
        """Keep a pod for other commands to run in, until none has for a while. Each has a folder while it runs."""
        scratch = Path(tempfile.gettempdir())
        scratch.joinpath("started").touch()
        while any(scratch.glob("transfer.*")) or time.time() - scratch.stat().st_mtime < IDLE_SECONDS:
            time.sleep(1)

    def _keeper(self, instance: str) -> CheckpointRepository:
        return CheckpointRepository(self._store, instance, int(self._variables["WORLDSTACK_KEEP"]), say)

    def _late_backups(self) -> Iterator[str]:
        for part in self._variables.get("WORLDSTACK_BACKUP_PARTS", "").split():
            if (age := outcomes.note(self._store, part).age) > int(self._variables["WORLDSTACK_BACKUP_LATE_AFTER"]):
                yield f"backups are late: none of {part} has gone well for {age} s"

    def _files(self) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for name in self._store.file_names():
            files.setdefault(name.replace(",", "/").partition("/")[0], []).append(name)
        return files

    def _report(self) -> Iterator[str]:
        """A line of JSON for each instance that has ever run, and a last one that says whether that was all."""
        try:
            files = self._files()
            parts = [name.partition("/")[2] for name in files.pop("_backups", [])]
            backups = {part: asdict(found) for part in parts if (found := outcomes.read(self._store, part))}
            for instance in sorted(files):
                journal = (keeper := self._keeper(instance)).load()
                saved = asdict(self._store.stat(keeper.snapshot_key()))
                yield json.dumps({"instance": instance, "journal": journal.to_json(), "snapshot": saved}) + "\n"
            yield json.dumps({"error": None, "backups": backups}) + "\n"
        except KeeperError as error:
            yield json.dumps({"error": str(error)}) + "\n"


def _answers(sidecar: Sidecar) -> dict[bytes, Callable[[], Iterable[str]]]:
    """To what start.sh asks."""
    return {
        b"/boot": lambda: [sidecar.boot()],
        b"/refusal": lambda: [sidecar.refusal, "\n"],
        b"/ticking": lambda: [sidecar.ticking()],
        b"/stop-order": lambda: [sidecar.await_order("stop")],
        b"/kill-order": lambda: [sidecar.await_order("kill")],
        b"/pause-order": lambda: [sidecar.await_order("pause")],
        b"/resume-order": lambda: [sidecar.await_order("resume")],
        b"/exited": lambda: [sidecar.exited()],
        b"/leaving": lambda: [sidecar.leave()],
    }


def _recover(keeper: CheckpointRepository) -> None:
    """In a process of its own, which gives its memory back."""
    done = subprocess.run([*sys.orig_argv[:-1], "backups", "world", keeper.instance], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().removeprefix("worldstack: ")
        raise KeeperError(f"its world is not in the cluster and may be in a backup, but {reason}")
    list(map(say, done.stdout.splitlines()))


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
        sys.exit(f"worldstack: {arguments[0]}: {error}" if command in ("export", "ask") else f"worldstack: {error}")
