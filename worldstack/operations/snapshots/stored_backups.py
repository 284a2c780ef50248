"""The backups in a tier's own store: taking one now, and opening one."""

import json
import re
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from worldstack.cluster.api.logs import log_lines
from worldstack.cluster.rollout.jobs import await_job, has_succeeded
from worldstack.errors import WorldstackError, refuse
from worldstack.k8s.keeper.cron_jobs import BACKUP_COMPONENT
from worldstack.k8s.objects.common import Manifest, metadata
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.keeper.formats.backups import GAME, StoredBackup, live_histories
from worldstack.operations.deployed import Deployed
from worldstack.operations.keepers import Keepers, cron_jobs
from worldstack.operations.snapshots.backups import Backup, open_backup
from worldstack.operations.snapshots.checkpoints import parse_target
from worldstack.progress import Report

LATEST = "latest"


def back_up_now(game: Deployed, report: Report) -> str:
    """By the CronJobs' own pods, which also read each backup back. Returns the ID of the game's."""
    game.select(None)
    if not (schedules := cron_jobs(game, BACKUP_COMPONENT)):
        raise WorldstackError(
            f"Stack {game.name} has no store for backups. Give --to, or set backups.store and deploy."
        )
    problems, taken = list[str](), {}
    for schedule in schedules:
        part = schedule["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["command"]
        part = part[part.index("take") + 1]
        if part != GAME and schedule["spec"]["suspend"]:
            report(f"Left out {part}, whose service is stopped")
            continue
        for line in _run(game, schedule):
            if line.startswith('{"backup"'):
                taken[part] = json.loads(line)["backup"]
                report(f"Backed up {'the game' if part == GAME else part}, and read it back")
            else:
                problems.append(line)
    refuse(f"Backup {taken[GAME]}" if GAME in taken else "No backup of the game was taken", problems)
    if GAME not in taken:
        raise WorldstackError(f"No world of stack {game.name} has been saved yet, so there is nothing to back up.")
    return str(taken[GAME])


def names_a_backup(text: str) -> bool:
    return bool(re.fullmatch(rf"{LATEST}|[0-9a-f]{{8}}|\d{{4}}-\d\d-\d\d[T ][\d:.+Z-]+", text))


def find_backup(backups: Sequence[StoredBackup], wanted: str | datetime) -> StoredBackup:
    """By its ID, or the last one by a time, or the latest."""
    target = parse_target(wanted) if isinstance(wanted, str) and "-" in wanted else wanted
    if isinstance(target, datetime) or target == LATEST:
        fitting = [each for each in backups if not isinstance(target, datetime) or each.time <= target.timestamp()]
        if len(histories := live_histories(fitting)) > 1:
            raise WorldstackError(f"Clusters {' and '.join(sorted(histories))} both took backups then. Give one's ID.")
    else:
        fitting = [each for each in backups if each.id == target]
    if not fitting:
        raise WorldstackError(
            f"There is no backup for {wanted}. `worldstack snapshot list` shows those that there are."
        )
    return fitting[-1]


@contextmanager
def open_stored(
    keepers: Keepers, backup: StoredBackup, instances: Sequence[str], with_database: bool
) -> Iterator[Backup]:
    with tempfile.NamedTemporaryFile() as copy:
        keepers.unpack(backup.id, instances, with_database, copy)
        copy.flush()
        with open_backup(copy.name, f"Backup {backup.id}") as found:
            yield found


def _run(game: Deployed, schedule: Manifest) -> list[str]:
    """What a run of it printed. If we are killed it goes on, and is cleared away later."""
    spec, name = schedule["spec"]["jobTemplate"]["spec"], f"{schedule['metadata']['name']}-{secrets.token_hex(4)}"
    spec["template"]["spec"]["containers"][0]["env"].append({"name": "WORLDSTACK_VERIFY", "value": "true"})
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata(name, game.namespace)}
    game.cluster.create(job | {"spec": spec | {"ttlSecondsAfterFinished": 600}}, MANAGER)
    try:
        ended, pod = await_job(game.cluster, job)
        lines = [line.strip() for line in log_lines(game.cluster, pod)] if pod else []
        return lines or [f"Job {name} was stopped."] * (not has_succeeded(ended))
    finally:
        game.cluster.delete(job, propagationPolicy="Background")
