"""The settings of backups."""

import re
from typing import Annotated, Self

from pydantic import AwareDatetime, Field, model_validator

from worldstack.options.pods import Resources
from worldstack.options.values import Image, MountPath, ObjectName, Schedule, Value, checked, matching
from worldstack.redaction import redact
from worldstack.validation import Model, Switchable, quoted
from worldstack.world import EnvName

RESTIC_IMAGE = "docker.io/restic/restic:0.18.1"


def _restic_location(store: str) -> str:
    if redact(store) != store:
        raise ValueError("holds a password. Give it in `env`, as restic's manual names it.")
    store = re.sub("^s3://(?![^/]*[.:])", "s3:s3.amazonaws.com/", store).rstrip("/")
    if not re.fullmatch(r"(s3|gs|azure|b2|swift|rest):(?!//)\S+", store):
        forms = '"s3://bucket/prefix", "s3:https://host/bucket", "gs:bucket:/prefix" or "azure:container:/prefix"'
        raise ValueError(f"{quoted(store)} is not a store, such as {forms}.")
    return store


class Retention(Model):
    """A backup stays if any of these keeps it. Hours and days in which none was taken do not count."""

    last: Annotated[int, Field(ge=1)] = 12
    hourly: Annotated[int, Field(ge=0)] = 24
    daily: Annotated[int, Field(ge=0)] = 30
    monthly: Annotated[int, Field(ge=0)] = 0


class BackupPolicy(Switchable):
    enabled: bool = True
    """`backups = false` is short for this key alone."""
    store: Annotated[str, checked(_restic_location)] | None = None
    """Where restic keeps them, such as `s3://bucket/prefix`. Stacks may share one. Without it there are no backups."""
    mounts: dict[MountPath, ObjectName] = Field(default_factory=dict)
    """Secrets for restic to read, by folder."""
    schedule: Schedule = "*/15 * * * *"
    keep: Retention = Field(default_factory=Retention)
    late_after: Annotated[int, Field(ge=1)] = 3600
    """Seconds without a good backup after which the checkpoints' CronJob pages. Raise it with the schedule."""
    drill_schedule: Schedule = "37 4 * * *"
    """When the newest backup is restored to a scratch folder and checked, and the store is pruned."""
    history: Annotated[str, matching("[0-9a-f]{8}", "a history, as `worldstack snapshot list` shows it")] | None = None
    """Come back from this cluster's backups, where more than one has taken any."""
    before: AwareDatetime | None = None
    """Come back from the last backup by this time, and not from the newest."""
    image: Image = RESTIC_IMAGE
    """restic 0.17.2 or later, at /usr/bin/restic."""
    resources: Resources = Field(default_factory=Resources)
    """Of the jobs, and of the containers that bring a database or a volume back."""


class Backups(BackupPolicy):
    key: Value
    """What encrypts them: text, or `{secret: {name, key}}`."""
    env: dict[EnvName, Value] = Field(default_factory=dict)
    """Variables for restic, such as the store's login."""
    stack: Annotated[str, matching(r"[\w.-]+", "a stack's name")]
    """With the organization, project and namespace, this says whose backups they are."""
    database_image: Image | None = None
    """Back up the database at `db_dsn`, with this image's pg_dump. The default is a `config_db` service's own."""

    @model_validator(mode="after")
    def _has_a_store(self) -> Self:
        if not self.store:
            raise ValueError("needs a store.")
        return self


class BackupSource(Model):
    """What a pod needs to read a game's backups."""

    backups: Backups
    game: str
    """`<organization>_<project>`."""
    keeper_image: Image
