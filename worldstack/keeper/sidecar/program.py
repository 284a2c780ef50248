"""Putting the sidecar together from its pod's variables."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats import status
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.paths import PORT, SCRATCH, SETTINGS, WEBHOOK_FILE
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.reporting.metrics import StoredMetrics, serve_metrics
from worldstack.keeper.reporting.paging import say
from worldstack.keeper.reporting.report import report
from worldstack.keeper.reporting.server import serve
from worldstack.keeper.sidecar.bucket import BucketWatch
from worldstack.keeper.sidecar.loop import Loop
from worldstack.keeper.sidecar.network import Network
from worldstack.keeper.sidecar.pager import Pager
from worldstack.keeper.sidecar.samples import samples_of
from worldstack.keeper.sidecar.settings import is_seeded, read_config
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.sidecar.upkeep import run_upkeep
from worldstack.keeper.store.base import Store
from worldstack.keeper.store.jetstream import JetStream
from worldstack.keeper.store.nats_connection import Connection


def run_sidecar(variables: Mapping[str, str], store: Store, nats: Connection) -> None:
    subjects = Subjects(variables)
    config = read_config(variables, subjects)
    has_backups = "WORLDSTACK_BACKUPS" in variables

    def new_repository() -> CheckpointRepository:
        """Each thread has its own."""
        return CheckpointRepository(store, config.instance, int(variables["WORLDSTACK_KEEP"]), say)

    def image() -> str:
        """It is not known if another writer may have changed it."""
        return "" if is_seeded(config.instance) else variables.get("WORLDSTACK_IMAGE", "")

    network = Network(
        config,
        nats,
        subjects,
        own_service=variables["WORLDSTACK_SERVICE"],
        gates_service=variables.get("WORLDSTACK_GATE", ""),
        api_server=(variables["KUBERNETES_SERVICE_HOST"], int(variables["KUBERNETES_SERVICE_PORT"])),
    )
    repository = new_repository()
    loop = Loop(Context(config, repository, network, image, _recover if has_backups else None))
    stored = StoredMetrics(new_repository(), has_backups)
    own_status = {status.PATH.encode(): lambda: [loop.status().to_json()]}
    serve_metrics(variables, lambda: samples_of(loop.status(), repository, stored), own_status)
    serve("127.0.0.1", PORT, {**own_status, b"/report": lambda: report(store, nats, variables)})
    if isinstance(store, JetStream):
        _start_upkeep(store, new_repository(), loop)
    pager = Pager(variables, Path(SETTINGS, WEBHOOK_FILE), Path(SCRATCH, "paged.json"))
    threading.Thread(target=pager.run, args=[loop.status], daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: loop.terminate())
    loop.run()
    os._exit(0)  # An ordinary exit would wait for a task that is still waiting for the store.


def _start_upkeep(store: JetStream, repository: CheckpointRepository, loop: Loop) -> None:
    bucket = BucketWatch(
        store,
        repository,
        is_holder=lambda: loop.status().holds_lease,
        is_playing=lambda: loop.status().is_playing,
        memory=Path(SCRATCH, "bucket.json"),
    )
    threading.Thread(target=run_upkeep, args=[repository, bucket, loop.status], daemon=True).start()


def _recover(repository: CheckpointRepository) -> None:
    """Asks for the world of the last backup. That runs in a process of its own, which gives its memory back."""
    command = [*sys.orig_argv[:-1], "backups", "world", repository.instance]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().removeprefix("worldstack: ")
        raise KeeperError(f"its world is not in the cluster and may be in a backup, but {reason}")
    for line in done.stdout.splitlines():
        say(line)
