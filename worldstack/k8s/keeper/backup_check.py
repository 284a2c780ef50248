"""A Job that only asks whether the backup store has a backup. It runs before the rest of a lost stack is back."""

from collections.abc import Iterable, Sequence

from worldstack.k8s.keeper.cron_jobs import DRILL_COMPONENT
from worldstack.k8s.keeper.pods import KEEPER_COMMAND, temporary_job_and_code
from worldstack.k8s.objects.common import Manifest, unshared
from worldstack.k8s.objects.jobs import is_of


def backup_check(objects: Sequence[Manifest], parts: Iterable[str], suffix: str) -> tuple[Manifest, Manifest]:
    """The Job, made from the drill's, and the copy of the keeper's code that it mounts."""
    (drill,) = unshared([each for each in objects if each["kind"] == "CronJob" and is_of(each, DRILL_COMPONENT)])
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": drill["metadata"], **drill["spec"]["jobTemplate"]}
    main = job["spec"]["template"]["spec"]["containers"][0]
    main["command"] = [*KEEPER_COMMAND, "backups", "absent", *parts]
    main["env"] = [each for each in main["env"] if each["name"] != "NATS_URL"]  # Its Secret may not be there yet.
    return temporary_job_and_code(job, objects, suffix)
