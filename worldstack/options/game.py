"""Everything that `manifests` needs to know beyond world.toml."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from worldstack.options.backups import Backups
from worldstack.options.monitoring import Monitoring
from worldstack.options.network import Callers
from worldstack.options.pods import NOBODY, PodOptions, Resources, Seconds, VolumeOptions
from worldstack.options.routing import Routing, ServiceRoute
from worldstack.options.values import (
    SECRET,
    TEXT,
    TEXT_OR_SECRET,
    Image,
    Label,
    MountPath,
    Natural,
    ObjectName,
    Region,
    Schedule,
    SecretRef,
    UserId,
    Value,
    checked,
    clean_otlp_endpoint,
    matching,
)
from worldstack.validation import AnyCase, Model, Switchable
from worldstack.world import MAX_POOL, EnvName, LogLevel, clean_auth_url

KEEPER_IMAGE = "docker.io/library/python:3.13.7-alpine3.22"
GATE_IMAGE = "docker.io/library/haproxy:2.6.31-alpine"

EVERY = "*"
"""In `shards` and `services`: the settings that all of them start from."""

_RESERVED_VARIABLES = re.compile(
    r"NATS_URL|CARDINAL_(ORG|PROJECT|SHARD_ID|REGION|DEBUG|AUTH_MODE|ARGUS_AUTH_URL|SNAPSHOT_STORAGE_\w+|S3_\w+)"
)


def is_reserved(variable: str) -> bool:
    """Whether a variable decides which world a shard opens or who may call it, and so is set by options alone."""
    return bool(_RESERVED_VARIABLES.fullmatch(variable))


AuthUrl = Annotated[str, checked(clean_auth_url)]
OtlpEndpoint = Annotated[str, checked(clean_otlp_endpoint)]


class WorkloadOptions(PodOptions):
    image: str | None = None
    """Replaces the usual image."""
    resources: Resources = Field(default_factory=Resources)
    env: dict[EnvName, Value] = Field(default_factory=dict)
    """Variables: text, or `{secret: {name, key}}`."""
    mounts: dict[MountPath, ObjectName] = Field(default_factory=dict)
    """Secrets to mount read-only, by folder."""
    grace_period: Seconds = 30
    """Seconds between SIGTERM and SIGKILL."""
    eviction: Annotated[Literal["allow", "avoid", "block"], AnyCase] = "allow"
    """`avoid` asks the cluster autoscaler to leave the pod alone. `block` also stops Karpenter, and drains."""


class InstanceOptions(WorkloadOptions):
    log_level: LogLevel | None = None
    """Replaces world.toml's."""
    entrypoint: Annotated[list[str], Field(min_length=1)] = Field(default_factory=lambda: ["/shard"])
    """What the keeper starts. The default is World Engine's own, `["/shard"]`."""
    seed: list[Literal["image"]] = Field(default_factory=list)
    """Fields that are set at creation and then left to other writers."""
    second_pod: bool = True
    """Start the new pod beside the old, and hand over. False needs no spare room, but a bad release is an outage."""
    boot_timeout: Annotated[int, Field(ge=1, le=3600)] = 15
    """Seconds that a new engine has to restore its world, before the old pod takes it back."""

    @field_validator("env")
    @classmethod
    def _leaves_identity_alone(cls, env: dict[str, Value]) -> dict[str, Value]:
        if reserved := ", ".join(filter(is_reserved, env)):
            raise ValueError(f"{reserved} cannot be set here. Use the region, debug, snapshots and reference settings.")
        return env

    @field_validator("grace_period")
    @classmethod
    def _allows_the_final_save(cls, seconds: int) -> int:
        if seconds < 3:
            raise ValueError(f"{seconds} s could cut off the final save, which may take 2 s. Give at least 3.")
        return seconds


class ShardOptions(InstanceOptions):
    pool_size: Annotated[int, Field(ge=1, le=MAX_POOL)] | None = None
    """Replaces world.toml's."""


class Command(Model):
    command: list[str] = Field(default_factory=list)
    """Replaces the image's entrypoint. No shell reads it."""
    args: list[str] = Field(default_factory=list)
    """Replaces the image's arguments."""


class ServiceOptions(WorkloadOptions, VolumeOptions, Command):
    route: ServiceRoute | None = None
    """Serve it to the public, as plain HTTP behind the tier's router."""
    replicas: Natural = 1
    """More than one needs a service without a volume."""
    user: UserId = NOBODY
    """The numeric user and group to run as. A `config_db` service defaults to 999."""
    seed: list[Literal["image", "replicas"]] = Field(default_factory=list)
    """Fields that are set at creation and then left to other writers."""


class Migrations(PodOptions, Command):
    """A job that runs once for each change to it, with the database's address in `DB_DSN`."""

    image_of: str | None = None
    """The shard or service whose image to run. Give this or `image`."""
    image: str | None = None
    """In a tier or a stack it may have `{tag}` and the like."""
    env: dict[EnvName, Value] = Field(default_factory=dict)
    mounts: dict[MountPath, ObjectName] = Field(default_factory=dict)
    """Secrets to mount read-only, by folder."""
    resources: Resources = Field(default_factory=Resources)
    user: UserId = NOBODY
    timeout: Annotated[int, Field(ge=1, le=86400)] = 600
    """Seconds after which it is stopped, and has failed."""


class DatabaseVolume(Model):
    """Where a database keeps its data, and so has room for a dump."""

    claim: ObjectName
    pod_labels: dict[str, str]
    image: Image
    user: UserId


class Checkpoints(Model):
    schedule: Schedule = "*/15 * * * *"
    """When the CronJob copies each world and checks on it."""
    keep: Annotated[int, Field(ge=1, le=1000)] = 12
    """How many of each kind to keep for each instance."""
    stale_after: Annotated[int, Field(ge=1)] = 600
    """Seconds without a save after which the CronJob fails."""
    webhook: Value | None = None
    """A URL that gets `{"text": ...}` when the CronJob fails: text, or `{secret: {name, key}}`."""
    max_bytes: Annotated[int, Field(ge=1)] | None = None
    """A cap on all of the game's checkpoints. On a provisioned NATS the default is half of its room."""


class Snapshots(Model):
    storage: Annotated[Literal["jetstream", "s3", "none"], AnyCase] = "jetstream"
    """Where worlds are saved. `snapshots = "none"` is short for this key alone."""
    rate: Annotated[int, Field(ge=1, lt=2**32)] = 100
    """Ticks between saves. A rate set in the game's code wins."""
    max_bytes: Annotated[int, Field(ge=1)] | None = None
    """A cap on each bucket, which some NATS providers require. Leave room for two snapshots: it can never change."""
    bucket: Annotated[str, matching(r"[\w.-]+", "a bucket's name alone, without s3:// or a path")] | None = None
    """For S3: a bucket that exists."""
    endpoint: (
        Annotated[str, matching(r"https?://[^\s/@]+(/\S*)?", 'a URL, such as "https://s3.example.com"')] | None
    ) = None
    """For S3: the URL of a store other than AWS."""
    region: str | None = None
    """For S3: sets `AWS_REGION`."""
    guard: bool = True
    """Run the keeper, which puts a wiped world back at boot and keeps checkpoints."""
    shrink_limit: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The share of its size that a world may lose in a restart before the rollout fails. 1 allows any."""
    checkpoints: Checkpoints = Field(default_factory=Checkpoints)
    keeper_image: Image = KEEPER_IMAGE
    """Python 3.11 or later on Alpine, whose shell the shards borrow."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"storage": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _s3_has_a_bucket(self) -> Self:
        if self.storage == "s3" and not self.bucket:
            raise ValueError('storage "s3" needs a bucket.')
        if "storage" not in self.model_fields_set and (self.bucket or self.endpoint or self.region):
            raise ValueError(
                'bucket, endpoint and region are for S3, and worlds would stay on JetStream. Add storage = "s3".'
            )
        return self


class Gate(Switchable):
    """`gate = false` is short for `enabled = false`. A game with no routing or no keeper has no gate."""

    enabled: bool = True
    replicas: Annotated[int, Field(ge=1, le=100)] | None = None
    """The default is 2 on a protected tier, and otherwise 1."""
    hold_seconds: Annotated[int, Field(ge=1, le=600)] = 30
    """How long a request waits for its world, before the client gets `unavailable`."""
    hold_requests: Annotated[int, Field(ge=1, le=10000)] = 1000
    """How many may wait for one world at each replica. Four times as many may wait in all."""
    route_each_instance: bool = False
    """A route object for each instance, as without the gate. Turn it on to patch one of them."""
    image: Image = GATE_IMAGE
    """HAProxy 2.6 or later, with Lua."""
    resources: Resources = Field(default_factory=Resources)


class ManifestOptions(Model):
    """An address is text or a SecretRef. Text ends up in the pod spec, so give a password by reference."""

    namespace: Label
    images: dict[str, Image]
    """By shard or service ID. A service with an image in world.toml needs no entry."""
    nats_url: Value
    nats_credentials: SecretRef | None = None
    """A `.creds` file."""
    nats_ca: SecretRef | None = None
    """A certificate authority to trust besides the public ones."""
    auth_mode: Annotated[Literal["dev", "argus"], AnyCase]
    argus_auth_url: AuthUrl | None = None
    db_dsn: Value | None = None
    """Every shard's `DB_DSN`. Required when a service sets `db` or `config_db`."""
    config_db_password: SecretRef | None = None
    """Required when a service sets `config_db`."""
    otel_endpoint: Annotated[Annotated[OtlpEndpoint, TEXT] | Annotated[SecretRef, SECRET], TEXT_OR_SECRET] | None = None
    """`host:port` for OTLP over gRPC. Without it, tracing is off."""
    region: Region = "us-west1"
    debug: bool = False
    """Serve and route the debug service, which lets anyone read, pause and reset a world."""
    snapshots: Snapshots = Field(default_factory=Snapshots)
    backups: Backups | None = None
    migrations: Migrations | None = None
    database_volume: DatabaseVolume | None = None
    """Dump the database there before a migration. The default is a `config_db` service's own."""
    monitoring: Monitoring = Field(default_factory=Monitoring)
    routing: Routing | None = None
    gate: Gate = Field(default_factory=Gate)
    callers: Callers | None = None
    """Adds NetworkPolicies that let only these, usually the router, reach the shards."""
    pods: PodOptions = Field(default_factory=PodOptions)
    shards: dict[str, ShardOptions] = Field(default_factory=dict)
    """By shard ID, or `"*"` for all."""
    instances: dict[str, InstanceOptions] = Field(default_factory=dict)
    services: dict[str, ServiceOptions] = Field(default_factory=dict)
    """By service ID, or `"*"` for all."""
    stopped: list[str] = Field(default_factory=list)
    """Instances and services that keep their objects and data, but run no pod."""

    @property
    def has_keeper(self) -> bool:
        return self.snapshots.storage != "none" and self.snapshots.guard

    @property
    def has_backups(self) -> bool:
        return bool(self.backups and self.backups.enabled and self.has_keeper)

    @property
    def has_gate(self) -> bool:
        return bool(self.gate.enabled and self.routing and self.has_keeper)

    @model_validator(mode="after")
    def _argus_has_a_url(self) -> Self:
        if (self.auth_mode == "argus") != bool(self.argus_auth_url):
            raise ValueError('auth_mode "argus" needs argus_auth_url, and "dev" takes none.')
        return self

    @field_validator("nats_url", "db_dsn")
    @classmethod
    def _not_blank(cls, address: Value | None) -> Value | None:
        if isinstance(address, str) and not address.strip():
            raise ValueError("is empty.")
        return address
