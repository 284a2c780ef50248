"""world.toml, read by World Engine's own rules."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from worldstack.errors import WorldstackError, refuse, warn
from worldstack.files import read_toml
from worldstack.names import MAX_LABEL, check_label
from worldstack.validation import AnyCase, Model, given, validate

MAX_POOL = 100
MAX_INSTANCES = 1024
MAX_BUCKET_NAME = 251
POSTGRES_PORT = 5432

_OBSOLETE_TABLES = {"gateway", "registry"}
_V1_TABLES = {"cardinal", "evm", "nakama", "common", "forge", "docker_env"}


def _without_spaces(name: str) -> str:
    return name.replace(" ", "")


def _check_organization(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError(f'"{name}" must be letters, digits, hyphens and underscores.')
    return name


def _clean_path(path: str) -> str:
    cleaned = posixpath.normpath(path) if path else ""
    if not re.fullmatch(r"[A-Za-z0-9._/-]*", cleaned):
        raise ValueError(f'"{path}" may hold only letters, digits and . _ - / (forward slashes on Windows too).')
    return cleaned


def clean_auth_url(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[?#\s]", url):
        raise ValueError(f'"{url}" must be an http or https URL with a host, and without a query or fragment.')
    return url.rstrip("/")


def _check_env_name(name: str) -> str:
    if not re.fullmatch(r"[ -<>-~]+", name):
        raise ValueError(f'"{name}" cannot name a variable in Kubernetes, which takes printable ASCII without "=".')
    return name


Name = Annotated[str, AfterValidator(_without_spaces), AfterValidator(check_label)]
SourcePath = Annotated[str, AfterValidator(_clean_path)]
EnvName = Annotated[str, AfterValidator(_check_env_name)]
Amount = Annotated[StrictInt, Field(ge=1, lt=2**31)]
Port = Annotated[StrictInt, Field(ge=1, le=65535)]
LogLevel = Annotated[Literal["trace", "debug", "info", "warn", "error"], AnyCase]


class Auth(Model):
    """Authentication for local runs. A deployment takes its own from the tier or stack."""

    mode: Annotated[Literal["dev", "argus"], BeforeValidator(lambda mode: "dev" if mode == "" else mode)] = "dev"
    url: str = Field("", validate_default=True)

    @field_validator("url")
    @classmethod
    def _only_for_argus(cls, url: str, info: ValidationInfo) -> str:
        if info.data.get("mode") == "argus" and not url:
            raise ValueError('is missing, and mode "argus" needs it.')
        if info.data.get("mode") == "dev" and url:
            raise ValueError(f'"{url}" is only for mode "argus". Set that mode, or remove the URL.')
        return url and clean_auth_url(url)


class Amounts(Model):
    cpu: Amount
    """Millicores."""
    memory: Amount
    """MiB."""


class ShardResources(Model):
    requests: Amounts
    limits: Amounts

    @model_validator(mode="after")
    def _limits_cover_requests(self) -> Self:
        short = [
            f"limits.{name} ({limit}) is below requests.{name} ({request})."
            for (name, request), (_, limit) in zip(self.requests, self.limits, strict=True)
            if limit < request
        ]
        if short:
            raise ValueError(" ".join(short))
        return self


class Shard(Model):
    id: Name
    path: SourcePath = ""
    """The shard's Go package, from world.toml's folder. The default is `shards/<id>`."""
    pool_size: StrictInt = 1
    """How many separate worlds run this shard: `game`, `game-2`, `game-3`. At most 100."""
    log_level: Annotated[LogLevel, BeforeValidator(lambda level: "info" if level == "" else level)] = "info"
    tick_rate: Annotated[StrictInt, Field(ge=0, lt=2**31)] = 0
    """Passed on, though no engine version reads it."""
    mode: Annotated[
        Literal["", "LEADER", "FOLLOWER"],
        BeforeValidator(lambda mode: mode.strip().upper() if isinstance(mode, str) else mode),
    ] = ""
    """Passed on, though no engine version reads it."""
    enable_otel: StrictBool = False
    """Has no effect, as in the engine's own tools. The `otel` reference turns tracing on."""
    resources: ShardResources | None = None

    @field_validator("pool_size")
    @classmethod
    def _within_pool_limit(cls, size: int) -> int:
        if size > MAX_POOL:
            raise ValueError(f"{size} is too many: at most {MAX_POOL} a shard, and {MAX_INSTANCES:,} a world.")
        return max(size, 1)

    @property
    def source(self) -> str:
        return self.path or f"shards/{self.id}"

    @property
    def instance_ids(self) -> list[str]:
        return [self.id, *(f"{self.id}-{number}" for number in range(2, self.pool_size + 1))]


class Service(Model):
    id: Name
    image: str = ""
    """An image to run. Give this or `path`."""
    path: SourcePath = Field("", validate_default=True)
    """A Go package to build, from world.toml's folder."""
    env: dict[EnvName, str] = Field(default_factory=dict)
    ports: list[Port] = Field(default_factory=list)
    volume: str = ""
    """Where to mount a persistent volume."""
    healthcheck: list[str] = Field(default_factory=list)
    """Docker's form: `["CMD", ...]`, `["CMD-SHELL", "..."]` or `["NONE"]`."""
    db: StrictBool = False
    """The service uses the game's database."""
    config_db: StrictBool = False
    """The service is the game's database."""

    @field_validator("path")
    @classmethod
    def _image_or_path(cls, path: str, info: ValidationInfo) -> str:
        if "image" in info.data and bool(info.data["image"]) == bool(path):
            raise ValueError(
                f'"{path}" is given beside an image. Keep one.' if path else "is missing. Give it, or an image."
            )
        return path

    @field_validator("volume")
    @classmethod
    def _absolute(cls, volume: str) -> str:
        if volume and not volume.startswith("/"):
            raise ValueError(f'"{volume}" must be an absolute path in the container, such as "/data".')
        return volume and posixpath.normpath(volume)

    @field_validator("healthcheck")
    @classmethod
    def _docker_form(cls, words: list[str]) -> list[str]:
        if words and words[0] not in ("CMD", "CMD-SHELL", "NONE"):
            raise ValueError(f'starts with "{words[0]}", and must start with "CMD", "CMD-SHELL" or "NONE".')
        if words in (["CMD"], ["CMD-SHELL"]):
            raise ValueError(f'has no command after "{words[0]}".')
        return words

    @field_validator("config_db")
    @classmethod
    def _fit_to_be_the_database(cls, config_db: bool, info: ValidationInfo) -> bool:
        faults = {
            "It cannot also set db.": info.data.get("db"),
            "It needs an image, not a path.": info.data.get("path"),
            f"Its ports must be [{POSTGRES_PORT}], or left out.": set(info.data.get("ports", ())) - {POSTGRES_PORT},
        }
        if config_db and any(faults.values()):
            raise ValueError(" ".join(["makes this service the database.", *filter(faults.get, faults)]))
        return config_db

    @property
    def served_ports(self) -> list[int]:
        return [POSTGRES_PORT] if self.config_db else list(dict.fromkeys(self.ports))


@dataclass(frozen=True)
class Instance:
    """One world: a member of a shard's pool, with one writer and one snapshot."""

    id: str
    shard: Shard


class World(Model):
    organization: Annotated[str, AfterValidator(_without_spaces), AfterValidator(_check_organization)]
    project: Name
    auth: Auth = Field(default_factory=Auth)
    shards: list[Shard]
    services: list[Service] = Field(default_factory=list)

    @field_validator("shards")
    @classmethod
    def _not_empty(cls, shards: list[Shard]) -> list[Shard]:
        if not shards:
            raise ValueError("is empty. A world needs at least one [[shards]] table.")
        return shards

    @property
    def instances(self) -> list[Instance]:
        return [Instance(name, shard) for shard in self.shards for name in shard.instance_ids]

    @property
    def needs_database(self) -> bool:
        return any(service.db or service.config_db for service in self.services)

    @property
    def config_db(self) -> Service | None:
        return next((service for service in self.services if service.config_db), None)

    @property
    def sources(self) -> dict[str, str]:
        """The Go package of each shard and service that is built from source."""
        built = {service.id: service.path for service in self.services if service.path}
        return {shard.id: shard.source for shard in self.shards} | built

    def service_host(self, service: Service) -> str:
        """The engine's own name for a service. Values in `env` rely on it, so it is never shortened."""
        return f"{self.project}-{service.id}-service"

    def bucket(self, instance_id: str) -> str:
        return f"{self.organization}_{self.project}_{instance_id}_snapshot"

    def with_pool_sizes(self, sizes: Mapping[str, int]) -> "World":
        shards = [given(shard) | {"pool_size": sizes.get(shard.id, shard.pool_size)} for shard in self.shards]
        return parse_world(given(self) | {"shards": shards}, "world.toml with these pool sizes") if sizes else self


def load_world(path: str | os.PathLike[str]) -> World:
    """Read a world.toml. Raises WorldstackError with all of its problems; unknown keys give a WorldstackWarning."""
    world = parse_world(read_toml(Path(path)), os.fspath(path))
    if world.organization != world.organization.lower():
        warn(
            f'{path}: organization: "{world.organization}" has capitals, so World Engine v0.16 will refuse every '
            f'command. Use "{world.organization.lower()}" if no world has been saved under the present name.'
        )
    return world


def parse_world(document: Mapping[str, Any], source: str) -> World:
    if "shards" not in document and (tables := sorted(_V1_TABLES & document.keys())):
        raise WorldstackError(
            f"{source}: [{tables[0]}] marks a World Engine v1 world, which runs on Redis and Nakama. "
            "worldstack deploys the current engine, whose world.toml has an organization, a project and [[shards]]."
        )
    problems: list[str] = []
    world = validate(
        World,
        {key: value for key, value in document.items() if key not in _OBSOLETE_TABLES},
        problems,
        on_unknown=lambda key: warn(f"{source}: {key} It is ignored."),
        stand_ins={"organization": "x", "project": "x"},
    )
    refuse(source, [*problems, *(_clashes(world) if world else ())])
    assert world
    return world


def _clashes(world: World) -> Iterator[str]:
    """Problems between entries, and in the names derived from them."""
    if (total := sum(shard.pool_size for shard in world.shards)) > MAX_INSTANCES:
        yield f"shards: the pools add up to {total:,} instances, and a world may have {MAX_INSTANCES:,}."
        return
    for table, entries in (("shards", world.shards), ("services", world.services)):
        for name, count in Counter(entry.id for entry in entries).items():
            if count > 1:
                yield f'{table}.{name}.id: "{name}" is given {count} times. Each needs its own.'

    makers: dict[str, str] = {}
    for shard in world.shards:
        for name in shard.instance_ids:
            if (maker := makers.setdefault(name, shard.id)) != shard.id:
                yield f'shards.{shard.id}.id: instance "{name}" is also made by shard "{maker}". Rename one of them.'
        if len(last := shard.instance_ids[-1]) > MAX_LABEL:
            yield f'shards.{shard.id}.pool_size: instance "{last}" is over {MAX_LABEL} characters. Shorten the ID.'
        elif len(world.bucket(last)) > MAX_BUCKET_NAME:
            yield f'organization: the snapshot bucket of "{last}" is over {MAX_BUCKET_NAME} characters. Shorten it.'

    for service in world.services:
        host = world.service_host(service)
        if service.id in makers:
            yield f'services.{service.id}.id: "{service.id}" is also a shard instance, and they would share an address.'
        if service.served_ports and (len(host) > MAX_LABEL or host[0].isdigit()):
            yield f'services.{service.id}.id: host "{host}" must start with a letter and fit {MAX_LABEL} characters.'
    if len(databases := [service.id for service in world.services if service.config_db]) > 1:
        yield f"services: {' and '.join(databases)} set config_db, and only one can be the database."
