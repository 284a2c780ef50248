"""The settings of shards, their instances and services."""

import re
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from worldstack.options.durations import parse_duration
from worldstack.options.pods import NOBODY, PodOptions, Resources, Seconds, VolumeOptions
from worldstack.options.routing import ServiceRoute
from worldstack.options.values import MountPath, Natural, ObjectName, UserId, Value, checked
from worldstack.validation import AnyCase, Model
from worldstack.world import MAX_POOL, EnvName, LogLevel

EVERY = "*"
"""In `shards` and `services`, this key holds the settings that all of them start from."""

COMMAND_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
"""The engine's own rule."""

_LONGEST_SOAK = timedelta(days=1)
_SHORTEST_IDLENESS = timedelta(seconds=5)
_RESERVED_VARIABLES = re.compile(
    r"NATS_URL|CARDINAL_(ORG|PROJECT|SHARD_ID|REGION|DEBUG|AUTH_MODE|ARGUS_AUTH_URL|SNAPSHOT_STORAGE_\w+|S3_\w+)"
)


def is_reserved(variable: str) -> bool:
    """Whether a variable decides which world a shard opens or who may call it, and so is set by options alone."""
    return bool(_RESERVED_VARIABLES.fullmatch(variable))


def _check_soak(text: object) -> object:
    if parse_duration(text) > _LONGEST_SOAK:
        raise ValueError(f'"{text}" is more than a day, and a deploy waits for it.')
    return text


def _check_sleep(text: object) -> object:
    if text is not False and parse_duration(text) < _SHORTEST_IDLENESS:
        raise ValueError(f'"{text}" is too short for a world to start in. Give at least "5s".')
    return text


def _check_command_name(name: str) -> str:
    if not COMMAND_NAME.fullmatch(name):
        raise ValueError(f'"{name}" is not the name of a command: up to 128 letters, digits, - and _.')
    return name


CommandName = Annotated[str, checked(_check_command_name)]


class WorkloadOptions(PodOptions):
    image: str | None = None
    """This image is run in place of the usual one."""
    resources: Resources = Field(default_factory=Resources)
    env: dict[EnvName, Value] = Field(default_factory=dict)
    """Environment variables. Each value is text, or `{secret: {name, key}}`."""
    mounts: dict[MountPath, ObjectName] = Field(default_factory=dict)
    """Secrets to mount read-only. Each key is a folder, and its value names the Secret to mount there."""
    grace_period: Seconds = 30
    """How many seconds the pod has to stop, between SIGTERM and SIGKILL."""
    eviction: Annotated[Literal["allow", "avoid", "block"], AnyCase] = "allow"
    """`avoid` asks the cluster autoscaler to leave the pod alone. `block` also keeps Karpenter and node drains from
    evicting it."""


class InstanceOptions(WorkloadOptions):
    log_level: LogLevel | None = None
    """This replaces the log level in world.toml."""
    entrypoint: Annotated[list[str], Field(min_length=1)] = Field(default_factory=lambda: ["/shard"])
    """The command with which the keeper starts the engine. The default is World Engine's own, `["/shard"]`."""
    seed: list[Literal["image"]] = Field(default_factory=list)
    """worldstack sets these fields when it creates the Deployment, and then leaves them to other writers."""
    second_pod: bool = True
    """A rollout starts the new pod beside the old one, and hands the world over. If this is false, the cluster needs
    no room for a second pod, but a bad release causes an outage."""
    boot_timeout: Annotated[int, Field(ge=1, le=3600)] = 15
    """How many seconds a new engine has to restore its world. After that, the old pod takes the world back."""
    slowdown_limit: Annotated[float, Field(ge=0.2, le=1)] = 0.5
    """A world that loses more than this share of its tick rate is slow. That pages, and fails a release which has
    caused it. 1 allows any loss."""

    @field_validator("env")
    @classmethod
    def _leaves_identity_alone(cls, env: dict[str, Value]) -> dict[str, Value]:
        reserved = ", ".join(name for name in env if is_reserved(name))
        if reserved:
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
    """This replaces the pool size in world.toml."""
    soak: Annotated[str, BeforeValidator(_check_soak)] | None = None
    """How long the pool's first instance must run a new image, command or variables before the others get them, such
    as `"10m"`. A crash, a collapsed tick rate or failing saves in that time fail the deploy."""
    sleep_after: Annotated[str | Literal[False], BeforeValidator(_check_sleep)] = False
    """How long an instance may have no request, no open stream and no command from a shard before it saves and gives up
    its pod, such as `"15m"`. A sleeping world does not tick. `false` keeps it awake."""
    keep_awake: Annotated[int, Field(ge=0, le=MAX_POOL)] = 0
    """How many idle instances of the pool stay awake. When one of them is used, another is woken."""
    sleep_through: list[CommandName] = Field(default_factory=list)
    """These commands from other shards neither wake an instance nor keep it awake. A sleeper refuses them."""

    @property
    def sleep_seconds(self) -> int:
        """0 if it never sleeps."""
        return int(parse_duration(self.sleep_after).total_seconds()) if self.sleep_after else 0


class Command(Model):
    command: list[str] = Field(default_factory=list)
    """This replaces the image's entrypoint. It is not run through a shell."""
    args: list[str] = Field(default_factory=list)
    """These replace the image's arguments."""


class ServiceOptions(WorkloadOptions, VolumeOptions, Command):
    route: ServiceRoute | None = None
    """This makes the service public. The tier's router sends it requests as plain HTTP."""
    replicas: Natural = 1
    """Only a service without a volume can have more than one."""
    user: UserId = NOBODY
    """The numeric user and group to run as. For a `config_db` service, the default is 999."""
    seed: list[Literal["image", "replicas"]] = Field(default_factory=list)
    """worldstack sets these fields when it creates the Deployment, and then leaves them to other writers."""
