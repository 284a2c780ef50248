"""Tiers: where a stack runs, and under what posture."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from worldstack.errors import refuse
from worldstack.field_paths import without
from worldstack.files import read_toml
from worldstack.inputs.project import Project
from worldstack.inputs.references import References
from worldstack.inputs.settings import Settings, layered, unset_paths
from worldstack.options.durations import parse_duration
from worldstack.options.routing import Routing
from worldstack.options.snapshots import Snapshots
from worldstack.options.values import ObjectName, PathText, Region
from worldstack.validation import Model, choose_from, validate
from worldstack.world import MAX_POOL

IMAGE_FIELDS = ("organization", "project", "shard", "tag", "stack", "region")


def check_image_pattern(pattern: str) -> str:
    for name in re.findall(r"\{([^{}]*)\}", pattern):
        if name not in IMAGE_FIELDS:
            raise ValueError(f'"{pattern}" has {{{name}}}, which is not known. {choose_from(name, IMAGE_FIELDS)}')
    return pattern.strip()


def _names_the_archive(command: list[str]) -> list[str]:
    if command and not any("{archive}" in word for word in command):
        raise ValueError('must pass on the images, as in ["k3d", "image", "import", "{archive}"].')
    return command


Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration, json_schema_input_type=str),
    PlainSerializer(lambda length: f"{length.total_seconds():.0f}s"),
]


class EnvironmentPolicy(Model):
    base: str
    """A standing stack. Environments use its world.toml and secrets key, and its images where a commit has none."""
    ttl: Duration = Field("3d", validate_default=True)
    """How long an environment lives after its last push, such as `12h` or `3d`."""
    cap: Annotated[int, Field(ge=1)] = 10
    """How many environments may exist at once."""
    secrets: list[ObjectName] | None = None
    """Secrets to copy from the base stack. If this is set, an environment that needs any other Secret is refused."""


class Tier(Settings):
    extends: str | None = None
    """A tier to start from. Tables merge key by key."""
    unset: list[PathText] = Field(default_factory=list)
    """Settings not to inherit from that tier, such as `["load", "routing.port"]`."""
    context: Annotated[str, Field(min_length=1)]
    """The kubeconfig context."""
    image: Annotated[str, AfterValidator(check_image_pattern)] | None = None
    """A pattern for the images. It may use `{organization}`, `{project}`, `{shard}`, `{tag}`, `{stack}`, `{region}`."""
    load: Annotated[list[str], AfterValidator(_names_the_archive)] | None = None
    """A command that loads `{archive}` into the cluster, or `[]`. With one, `worldstack start` builds the images."""
    architecture: Literal["amd64", "arm64"] = "amd64"
    """The nodes' architecture, which `worldstack build --push` builds for."""
    protected: bool = False
    """Refuses dev auth, debug, unsaved worlds and near-miss keys. Stopping a world for good needs consent."""
    region: Region = "us-west1"
    """Part of every shard's address, so clients and shards that name a region must name this one."""
    debug: bool = False
    """Serve and route the debug service, which lets anyone read, pause and reset a world."""
    create_namespace: bool = True
    """False uses a namespace that someone else made, and leaves it behind."""
    max_pool_size: Annotated[int, Field(ge=1, le=MAX_POOL)] = MAX_POOL
    """Caps world.toml's pools. A stack that asks for more is refused."""
    environments: EnvironmentPolicy | None = None
    """Makes this the tier of `worldstack env`."""
    snapshots: Snapshots = Field(default_factory=Snapshots)
    routing: Routing | None = None
    """Without it, shards are reachable only inside the cluster."""
    references: References = Field(default_factory=References)
    """The references that each stack uses, unless it pins others."""


def lineage(name: str, document: dict[str, Any]) -> list[str]:
    """The tiers that this one is made of, with itself last. The list stops at an `extends` that is wrong."""
    names = [name]
    while True:
        base = document[names[0]].get("extends")
        is_tier = isinstance(base, str) and isinstance(document.get(base), dict)
        if not is_tier or base in names:
            return names
        names.insert(0, base)


def read_tiers(project: Project) -> dict[str, Tier]:
    return parse_tiers(read_toml(project.tiers_file), project.shown(project.tiers_file))


def parse_tiers(document: dict[str, Any], source: str) -> dict[str, Tier]:
    """Raises WorldstackError with every problem. One that several tiers inherit is told once, for their base."""
    lines = []
    lineages = {}
    for name, table in document.items():
        if isinstance(table, dict):
            lineages[name] = lineage(name, document)
        else:
            lines.append(f"{name}: must be a table, such as [staging].")

    tiers: dict[str, Tier] = {}
    problems_by_tier: dict[str, list[str]] = {}
    bases_first = sorted(lineages, key=lambda name: len(lineages[name]))
    for name in bases_first:
        problems = list(_inheritance_errors(name, lineages, document))
        tables = [document[each] for each in lineages[name]]
        tier = validate(Tier, layered(*tables), problems, stand_ins={"context": "x"})
        if tier:
            tiers[name] = tier
            problems += _protected_tier_errors(tier)
        inherited = [problem for base in lineages[name][:-1] for problem in problems_by_tier.get(base, ())]
        lines += [f"{name}.{problem}" for problem in problems if problem not in inherited]
        problems_by_tier[name] = problems
    refuse(source, lines)
    return tiers


def _inheritance_errors(name: str, lineages: dict[str, list[str]], document: dict[str, Any]) -> Iterator[str]:
    names = lineages[name]
    unfollowed = document[names[0]].get("extends")
    if unfollowed in names:
        yield f'extends: "{unfollowed}" goes in a circle.'
    elif unfollowed:
        yield f'extends: "{unfollowed}" is not a tier. {choose_from(str(unfollowed), lineages)}'

    inherited = layered(*(document[base] for base in names[:-1]))
    for path in unset_paths(document[name]):
        if without(inherited, [path]) == inherited:
            yield f'unset: "{path}" is not inherited.'


def _protected_tier_errors(tier: Tier) -> Iterator[str]:
    if not tier.protected:
        return
    if tier.references.auth == "dev":
        yield 'references.auth: "dev" trusts any caller, and the tier is protected. Give the Argus URL.'
    if tier.environments:
        yield "environments: are reaped without asking, and the tier is protected. Give them a tier of their own."
    if tier.debug:
        yield "debug: lets anyone read and reset a world, and the tier is protected. Set it to false."
    if tier.snapshots.storage == "none":
        yield 'snapshots: "none" loses every world at each restart, and the tier is protected. Use "jetstream" or "s3".'
