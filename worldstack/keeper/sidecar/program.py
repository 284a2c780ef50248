"""Putting the sidecar together from its pod's variables."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats import status
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.paths import (
    PORT,
    REHEARSED_FILE,
    SCRATCH,
    SEEDED_SUFFIX,
    SETTINGS,
    SOAK_SUFFIX,
    WEBHOOK_FILE,
)
from worldstack.keeper.formats.rehearsal import build_name
from worldstack.keeper.formats.status import KeeperStatus
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.reporting.metrics import Sample, StoredMetrics, serve_metrics
from worldstack.keeper.reporting.paging import say
from worldstack.keeper.reporting.report import report
from worldstack.keeper.reporting.server import serve
from worldstack.keeper.sidecar.bucket import BucketWatch
from worldstack.keeper.sidecar.loop import Loop
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.network import Network
from worldstack.keeper.sidecar.pager import Pager
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.sidecar.upkeep import run_upkeep
from worldstack.keeper.store.base import Store
from worldstack.keeper.store.jetstream import JetStream
from worldstack.keeper.store.nats_connection import Connection


def run_sidecar(variables: Mapping[str, str], store: Store, nats: Connection) -> None:
    subjects = Subjects(variables)
    config = _config(variables, subjects)
    has_backups = "WORLDSTACK_BACKUPS" in variables

    def new_repository() -> CheckpointRepository:
        """Each thread has its own."""
        return CheckpointRepository(store, config.instance, int(variables["WORLDSTACK_KEEP"]), say)

    def image() -> str:
        """It is not known if another writer may have changed it."""
        return "" if _is_seeded(config.instance) else variables.get("WORLDSTACK_IMAGE", "")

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
    serve_metrics(variables, lambda: _samples(loop.status(), repository, stored), own_status)
    serve("127.0.0.1", PORT, {**own_status, b"/report": lambda: report(store, nats, variables)})
    if isinstance(store, JetStream):
        _start_upkeep(store, new_repository(), loop)
    pager = Pager(variables, Path(SETTINGS, WEBHOOK_FILE), Path(SCRATCH, "paged.json"))
    threading.Thread(target=pager.run, args=[loop.status], daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: loop.terminate())
    loop.run()
    os._exit(0)  # An ordinary exit would wait for a task that is still waiting for the store.


def _samples(found: KeeperStatus, repository: CheckpointRepository, stored: StoredMetrics) -> list[Sample]:
    values = {
        "world_open": found.is_playing,
        "handover_failed": found.has_given_back,
        "handover_stuck": found.is_asked_for and found.is_stuck,
        "wipes_healed_total": repository.wipes_healed,
        "wipe_healed_timestamp_seconds": repository.healed_at,
        "crashes_total": found.crashes,
        "world_crashed": bool(found.crash_trouble),
        "world_slow": bool(found.tick_trouble),
        "saves_failing": bool(found.save_trouble),
        **stored.values(),
    }
    if found.is_playing:
        # The store has just been read, and the keeper reads it only every few seconds.
        since_save = time.time() - values.get("snapshot_timestamp_seconds", 0)
        values["unsaved_seconds"] = max(0, min(found.unsaved_seconds, since_save))
    if found.tick_rate or found.is_stalled:
        values["tick_rate"] = found.tick_rate
    if found.wanted_tick_rate:
        values["wanted_tick_rate"] = found.wanted_tick_rate
    if found.save_ticks:
        values["save_ticks"] = found.save_ticks
    if found.players >= 0:
        values["players"] = found.players
    return [(name, found.instance, value) for name, value in values.items()]


def _start_upkeep(store: JetStream, repository: CheckpointRepository, loop: Loop) -> None:
    bucket = BucketWatch(
        store,
        repository,
        is_holder=lambda: loop.status().holds_lease,
        is_playing=lambda: loop.status().is_playing,
        memory=Path(SCRATCH, "bucket.json"),
    )
    threading.Thread(target=run_upkeep, args=[repository, bucket, loop.status], daemon=True).start()


def _config(variables: Mapping[str, str], subjects: Subjects) -> Config:
    instance = variables["CARDINAL_SHARD_ID"]
    soak = Path(SETTINGS, instance + SOAK_SUFFIX)
    declared_rate = int(variables.get("WORLDSTACK_TICK_RATE", 0))
    # Any new pod of a seeded image may have another, and none of them has been rehearsed.
    image = variables["POD_TEMPLATE" if _is_seeded(instance) else "WORLDSTACK_IMAGE"]
    return Config(
        instance=instance,
        pod=variables["POD_UID"],
        prefix=subjects.prefix,
        address=variables["POD_IP"],
        release=variables["POD_TEMPLATE"],
        build=build_name(image, variables["WORLDSTACK_ENGINE_DIGEST"]),
        has_gate="WORLDSTACK_GATE" in variables,
        boot_timeout=int(variables["WORLDSTACK_BOOT_TIMEOUT"]),
        grace_period=int(variables["WORLDSTACK_GRACE_PERIOD"]),
        configured_save_ticks=int(variables["CARDINAL_SNAPSHOT_RATE"]),
        shrink_limit=float(variables["WORLDSTACK_SHRINK_LIMIT"]),
        is_quiet="WORLDSTACK_QUIET" in variables,
        logs_warnings=variables.get("WORLDSTACK_QUIET") != "error",
        declared_tick_seconds=1 / declared_rate if declared_rate else 0,
        slowdown_limit=float(variables["WORLDSTACK_SLOWDOWN_LIMIT"]),
        expects_rehearsal=Path(SETTINGS, REHEARSED_FILE).exists(),
        soak_seconds=int(soak.read_text()) if soak.exists() else 0,
    )


def _is_seeded(instance: str) -> bool:
    return Path(SETTINGS, instance + SEEDED_SUFFIX).exists()


def _recover(repository: CheckpointRepository) -> None:
    """Asks for the world of the last backup. That runs in a process of its own, which gives its memory back."""
    command = [*sys.orig_argv[:-1], "backups", "world", repository.instance]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().removeprefix("worldstack: ")
        raise KeeperError(f"its world is not in the cluster and may be in a backup, but {reason}")
    for line in done.stdout.splitlines():
        say(line)
