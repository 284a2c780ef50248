"""The settings of backups."""

import re
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from worldstack.options.pods import Resources
from worldstack.options.schedules import Schedule, longest_gap
from worldstack.options.values import Image, MountPath, ObjectName, Value, checked, matching
from worldstack.redaction import redact
from worldstack.validation import Model, Switchable, quoted
from worldstack.world import EnvName

RESTIC_IMAGE = "docker.io/restic/restic:0.18.1"


_FORMS = (
    '"s3://bucket/prefix", "s3:https://host/bucket/prefix", "gs:bucket:/prefix", "azure:container:/prefix", '
    '"b2:bucket:/prefix", "swift:container:/prefix" or "rest:https://host/prefix"'
)
_HOST = r"[^\s/?#]+"
_PATH = r"(/[^\s?#]*)?"
_WITH_A_HOST = re.compile(rf"s3:(https?://|(?!https?:)){_HOST}/[\w.-]+{_PATH}|rest:https?://{_HOST}{_PATH}")
_WITH_A_BUCKET = re.compile(r"(?P<kind>gs|azure|b2|swift):(//)?(?P<bucket>[\w.-]+)([:/]+(?P<prefix>\S*))?")


def _restic_location(store: str) -> str:
    """In a form to which the name of a folder can be added."""
    if redact(store) != store:
        raise ValueError("holds a password. Give it in `env`, as restic's manual names it.")
    # To restic, the first name after `s3://` is a host. One with a dot or a colon in it may be either, and is refused.
    location = re.sub("^s3://(?![^/]*[.:])", "s3:s3.amazonaws.com/", store).rstrip("/")
    if _WITH_A_HOST.fullmatch(location):
        return location
    parts = _WITH_A_BUCKET.fullmatch(location)
    if not parts:
        raise ValueError(f"{quoted(store)} is not a store, such as {_FORMS}.")
    return f"{parts['kind']}:{parts['bucket']}:/{parts['prefix'] or ''}".rstrip("/")


Count = Annotated[int, Field(ge=0)] | Literal["unlimited"]


class Retention(Model):
    """A backup is kept if any of these rules keeps it. Hours and days in which no backup was taken do not count."""

    last: Count = 12
    hourly: Count = 24
    daily: Count = 30
    weekly: Count = 0
    monthly: Count = 0
    yearly: Count = 0
    within: Annotated[str, matching(r"(\d{1,6}[ymdh])+", 'a length of time, such as "2d12h" or "1y6m"')] | None = None
    """This keeps every backup that was taken within this time of the newest."""

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        # `within` may be all zeros too, as in "0d".
        if not any(value == "unlimited" or re.search("[1-9]", str(value)) for _, value in self):
            raise ValueError("keeps no backup at all.")
        return self

    @property
    def flags(self) -> list[str]:
        """For `restic forget`."""
        return [f"--keep-{name}={value}" for name, value in self if value]


class BackupPolicy(Switchable):
    enabled: bool = True
    """`backups = false` is short for setting this key alone."""
    store: Annotated[str, checked(_restic_location)] | None = None
    """Where restic keeps the backups, such as `s3://bucket/prefix`. Several stacks may share one store. The bucket
    must exist. Without a store, no backups are taken."""
    service_account: ObjectName | None = None
    """The service account of the backup jobs. With a cloud identity, let only this one write to the store."""
    mounts: dict[MountPath, ObjectName] = Field(default_factory=dict)
    """Secrets for restic to read. Each key is a folder, and its value names the Secret to mount there."""
    schedule: Schedule = "*/15 * * * *"
    keep: Retention = Field(default_factory=Retention)
    late_after: Annotated[int, Field(ge=1)] | None = None
    """After this many seconds without a good backup, the checkpoints' CronJob fails and calls the webhook. The default
    follows the schedule: it is an hour for the default schedule, and 26 hours for a nightly one."""
    drill_schedule: Schedule = "37 4 * * *"
    """When the drill runs. It restores the newest backup to a scratch folder, checks it, and prunes the store."""
    required: bool = False
    """If this is true and the store has no backup at all, no world or database starts empty. Set it to recover."""
    history: Annotated[str, matching("[0-9a-f]{8}", "a history, as `worldstack snapshot list` shows it")] | None = None
    """If more than one cluster has backed the stack up, this names the one whose backups are restored."""
    before: AwareDatetime | None = None
    """If this is set, the stack recovers from the last backup taken by this time, and not from the newest. Like
    `history`, it serves for one recovery: it is spent once a new backup has been taken."""
    image: Image = RESTIC_IMAGE
    """The image must have restic 0.17.2 or later, at /usr/bin/restic."""
    resources: Resources = Field(default_factory=Resources)
    """These apply to the backup jobs, and to the containers that restore a database or a volume."""

    @property
    def late_seconds(self) -> int:
        gap = longest_gap(self.schedule)
        return self.late_after or max(3600, gap + max(2700, gap // 12))

    @property
    def drill_late_seconds(self) -> int:
        """One drill may be missed."""
        return 2 * longest_gap(self.drill_schedule) + 7200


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
    keeper_resources: Resources = Field(default_factory=Resources)
