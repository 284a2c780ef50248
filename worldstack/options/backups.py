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
    # restic has no `s3://bucket`. A name with a dot or a colon in it may be a host, so it is refused below.
    store = re.sub("^s3://(?![^/]*[.:])", "s3:s3.amazonaws.com/", store).rstrip("/")
    if not re.fullmatch(r"(s3|gs|azure|b2|swift|rest):(?!//)\S+", store):
        forms = '"s3://bucket/prefix", "s3:https://host/bucket", "gs:bucket:/prefix" or "azure:container:/prefix"'
        raise ValueError(f"{quoted(store)} is not a store, such as {forms}.")
    return store


class Retention(Model):
    """A backup is kept if any of these rules keeps it. Hours and days in which no backup was taken do not count."""

    last: Annotated[int, Field(ge=1)] = 12
    hourly: Annotated[int, Field(ge=0)] = 24
    daily: Annotated[int, Field(ge=0)] = 30
    monthly: Annotated[int, Field(ge=0)] = 0


class BackupPolicy(Switchable):
    enabled: bool = True
    """`backups = false` is short for setting this key alone."""
    store: Annotated[str, checked(_restic_location)] | None = None
    """Where restic keeps the backups, such as `s3://bucket/prefix`. Several stacks may share one store. Without a
    store, no backups are taken."""
    mounts: dict[MountPath, ObjectName] = Field(default_factory=dict)
    """Secrets for restic to read. Each key is a folder, and its value names the Secret to mount there."""
    schedule: Schedule = "*/15 * * * *"
    keep: Retention = Field(default_factory=Retention)
    late_after: Annotated[int, Field(ge=1)] = 3600
    """After this many seconds without a good backup, the checkpoints' CronJob fails and calls the webhook. If you back
    up less often, raise this too."""
    drill_schedule: Schedule = "37 4 * * *"
    """When the drill runs. It restores the newest backup to a scratch folder, checks it, and prunes the store."""
    history: Annotated[str, matching("[0-9a-f]{8}", "a history, as `worldstack snapshot list` shows it")] | None = None
    """If more than one cluster has backed the stack up, this names the one whose backups are restored."""
    before: AwareDatetime | None = None
    """If this is set, the stack recovers from the last backup taken by this time, and not from the newest."""
    image: Image = RESTIC_IMAGE
    """The image must have restic 0.17.2 or later, at /usr/bin/restic."""
    resources: Resources = Field(default_factory=Resources)
    """These apply to the backup jobs, and to the containers that restore a database or a volume."""


class Backups(BackupPolicy):
    key: Value
    """The key that encrypts the backups. Give it as text, or as `{secret: {name, key}}`."""
    env: dict[EnvName, Value] = Field(default_factory=dict)
    """Environment variables for restic, such as the store's login."""
    stack: Annotated[str, matching(r"[\w.-]+", "a stack's name")]
    """The stack's name. Together with the organization, project and namespace, it says whose backups these are."""
    database_image: Image | None = None
    """If this is set, the database at `db_dsn` is backed up with this image's pg_dump. The default is the image of the
    `config_db` service."""

    @model_validator(mode="after")
    def _has_a_store(self) -> Self:
        if not self.store:
            raise ValueError("needs a store.")
        return self


class BackupSource(Model):
    """What a pod needs to read a game's backups."""

    backups: Backups
    game: str
    """This is written as `<organization>_<project>`."""
    keeper_image: Image
