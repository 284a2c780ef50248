"""Reading everything that a stack is made from. After this, planning touches no file."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worldstack.errors import WorldstackError, refuse, warn
from worldstack.files import read_toml, read_yaml, read_yaml_documents
from worldstack.inputs.lifecycle import is_environment
from worldstack.inputs.project import Project
from worldstack.inputs.settings import Settings, combined, layered
from worldstack.inputs.stack import SECRETS_KEY, STACK_KEY, StackConfig, parse_stack_config
from worldstack.inputs.tiers import Tier, lineage, parse_tiers
from worldstack.inputs.transforms import Transform, load_transform
from worldstack.k8s.game.manifests import sized
from worldstack.k8s.game.validation import unknown_name_errors
from worldstack.merging import traced
from worldstack.validation import choose_from
from worldstack.world import World, load_world, parse_world


@dataclass(frozen=True)
class Sources:
    project: Project
    name: str
    config: StackConfig
    tier: Tier
    settings: Settings
    """The tier's, with the stack's over them."""
    world: World
    """As world.toml has it, before any pool is resized."""
    extra_objects: list[Any]
    built_images: Mapping[str, str]
    origins: Mapping[str, Any]
    """What the tiers and the stack config say, merged, with each value's origin."""
    document: Mapping[str, Any]
    """The stack config, as it was written."""
    secret_keys: list[str]
    transforms: list[Transform]

    @property
    def config_file(self) -> str:
        return _config_file(self.project, self.name)

    @property
    def world_file(self) -> Path:
        return self.project.root / self.config.world_name


def load_sources(project: Project, name: str, changes: Mapping[str, Any] | None = None) -> Sources:
    """From the stack's config, with any `changes` to try."""
    document, secret_keys = stack_documents(project, name)
    if changes and isinstance(document, dict):
        document = document | dict(changes)
    return sources_of(project, name, document, secret_keys)


def stack_documents(project: Project, name: str) -> tuple[Any, list[str]]:
    """What a stack has as `worldstack:stack`, and the keys of its `worldstack:secrets`."""
    is_only_given = name in project.configs and not project.stack_file(name).is_file()
    config = None if is_only_given else read_yaml(project.existing_stack_file(name)).get("config")
    config = config if isinstance(config, dict) else {}
    refuse(project.shown(project.stack_file(name)), list(_stray_keys(config)))
    secrets = config.get(SECRETS_KEY)
    return project.configs.get(name, config.get(STACK_KEY)), list(secrets) if isinstance(secrets, dict) else []


def read_stack_config(path: Path) -> dict[str, Any]:
    """From YAML or JSON: the table itself, or a whole stack's file."""
    document = read_yaml(path)
    config = document.get("config")
    found = config[STACK_KEY] if isinstance(config, dict) and STACK_KEY in config else document.get(STACK_KEY, document)
    if not isinstance(found, dict) or "tier" not in found:
        raise WorldstackError(f"{path}: is not a stack config. It needs at least `tier: NAME`.")
    return found


def _stray_keys(config: dict[str, Any]) -> Iterator[str]:
    """What `pulumi config set` writes without --path, and nothing reads."""
    for key in config:
        namespace, _, name = str(key).rpartition(":")
        if namespace == "worldstack" and (re.match(r"(stack|secrets)[.\[]", name) or name in StackConfig.model_fields):
            meant = f"{STACK_KEY}.{name}" if name in StackConfig.model_fields else key
            yield (
                f"{key}: is a key of its own, which nothing reads. Remove it, "
                f"and use --path: `pulumi config set --path {shlex.quote(meant)}`."
            )


def sources_of(project: Project, name: str, document: Any, secret_keys: list[str]) -> Sources:
    """From the value of `worldstack:stack`, and the keys of `worldstack:secrets`."""
    config_file, tiers_file = _config_file(project, name), project.shown(project.tiers_file)
    tiers_document = read_toml(project.tiers_file)
    tiers = parse_tiers(tiers_document, tiers_file)
    problems: list[str] = []
    near_misses: list[str] = []
    config = parse_stack_config(document, tiers, problems, near_misses)
    if not config:
        refuse(config_file, problems + near_misses)
    assert config
    tier = tiers[config.tier]
    if tier.protected:
        problems += near_misses
    else:
        for near_miss in near_misses:
            warn(f"{config_file}: {near_miss} It is ignored.")

    if isinstance(config.world, str) and not (project.root / config.world).is_file():
        refuse(
            config_file,
            [*problems, f'world: there is no file "{config.world}". The path starts at Pulumi.yaml\'s folder.'],
        )
    world = (
        load_world(project.root / config.world)
        if isinstance(config.world, str)
        else parse_world(config.world, config_file)
    )
    settings = combined(tier, config)
    problems += _config_errors(config, tier, sized(world, settings.shards), secret_keys)
    if is_standing(project, name, config):
        for key in settings.backups.pulumi_secrets.values():
            if key not in secret_keys:
                problems.append(_missing_secret("backups", key, secret_keys))
    refuse(config_file, problems)

    layers = [traced(tiers_document[each], f"{tiers_file} [{each}]") for each in lineage(config.tier, tiers_document)]
    origins = layered(*layers, traced(document | {"references": document.get("pins") or {}}, config_file))
    extra_objects = [
        manifest
        for entry in settings.objects
        for manifest in (read_yaml_documents(project.root / entry) if isinstance(entry, str) else [entry])
    ]
    built = read_built_images(project, name) if tier.load else {}
    transforms = [load_transform(project.root, path) for path in settings.transforms]
    return Sources(
        project, name, config, tier, settings, world, extra_objects, built, origins, document, secret_keys, transforms
    )


def is_standing(project: Project, name: str, config: StackConfig) -> bool:
    """Whether the stack is there to stay. `frozen` does not say, since an environment can be frozen too."""
    if config.state == "frozen":
        return name in project.stack_names or not is_environment(name)
    return config.state == "standing"


def _config_file(project: Project, name: str) -> str:
    return f"The config of stack {name}" if name in project.configs else project.shown(project.stack_file(name))


def read_built_images(project: Project, stack: str) -> dict[str, str]:
    path = _built_images_file(project, stack)
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (TypeError, ValueError):
        raise WorldstackError(f"{path}: is damaged. Delete it, and run `worldstack build {stack}`.") from None


def write_built_images(project: Project, stack: str, images: Mapping[str, str]) -> None:
    """Note what was built, outside Git, so that plain `pulumi up` deploys it and no build changes a committed file."""
    path = _built_images_file(project, stack)
    path.parent.mkdir(exist_ok=True)
    (path.parent / ".gitignore").write_text("*\n")
    (draft := path.with_suffix(".draft")).write_text(json.dumps(images, indent=2) + "\n")
    draft.replace(path)


def _built_images_file(project: Project, stack: str) -> Path:
    return project.root / ".worldstack" / f"{stack}.images.json"


def _config_errors(config: StackConfig, tier: Tier, world: World, secret_keys: list[str]) -> Iterator[str]:
    """Where the stack config asks for what its world or its tier does not allow."""
    yield from unknown_name_errors(
        world, shards=config.shards, instances=config.instances, services=config.services, stopped=config.stopped
    )
    if tier.protected and config.pins.auth == "dev":
        yield (
            f'pins.auth: "dev" trusts any caller, and tier {config.tier} is protected. '
            "Pin the Argus URL, or remove the pin."
        )
    if config.host and not tier.routing:
        yield f"host: tier {config.tier} has no routing. Add it there, or remove this."
    elif config.host and tier.routing and tier.routing.kind == "ingress" and "{instance}" not in config.host:
        yield f'host: "{config.host}" needs {{instance}} in it, since this tier\'s router cannot strip a path.'
    for shard, options in config.shards.items():
        if options.pool_size and options.pool_size > tier.max_pool_size:
            yield (
                f"shards.{shard}.pool_size: {options.pool_size} is over the cap of tier {config.tier}, "
                f"which is {tier.max_pool_size}."
            )
    for kind, reference in tier.references.pinned(config.pins):
        key = getattr(reference, "pulumi_secret", None)
        if key and key not in secret_keys and (kind != "db" or world.needs_database or config.pins.db):
            yield _missing_secret(kind, key, secret_keys)


def _missing_secret(place: str, key: str, secret_keys: list[str]) -> str:
    advice = choose_from(key, secret_keys) + " Or add" if secret_keys else "Add"
    command = f"pulumi config set --secret --path '{SECRETS_KEY}.{key}'"
    return f'{place}: {SECRETS_KEY} has no "{key}". {advice} it with `{command}`.'
