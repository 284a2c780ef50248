"""Which image each shard and service runs."""

import re

from worldstack.field_paths import FieldPath
from worldstack.inputs.sources import Sources
from worldstack.inputs.tiers import check_image_pattern
from worldstack.names import sanitise
from worldstack.options.values import check_image
from worldstack.options.workloads import EVERY, ServiceOptions, ShardOptions

MIGRATIONS = "migrations"
"""Fills `{shard}` in their image."""
UNBUILT = "unbuilt"
"""The tag of an image that `worldstack start` has yet to build."""


def to_build(sources: Sources) -> dict[str, str]:
    """The Go package of each image that is built here. Naming an image or a tag means that it exists already."""
    if not sources.tier.load or sources.config.image_tag:
        return {}
    named = {name for name, options in _own_options(sources).items() if options.image}
    return {name: path for name, path in sources.world.sources.items() if name not in named}


def choose_images(sources: Sources, problems: list[str]) -> dict[str, str]:
    """By shard or service ID. A service whose image is in world.toml has no entry unless the settings replace it."""
    built = to_build(sources)
    patterns = {name: image_pattern(sources, name) for name in sources.world.sources}
    patterns |= {name: options.image for name, options in _own_options(sources).items() if options.image}
    return {
        name: (name in built and sources.built_images.get(name))
        or fill_image(sources, pattern, name, UNBUILT if name in built else sources.config.image_tag, problems)
        for name, pattern in patterns.items()
    }


def image_pattern(sources: Sources, name: str) -> str | None:
    is_shard = any(shard.id == name for shard in sources.world.shards)
    every = (sources.settings.shards if is_shard else sources.settings.services).get(EVERY)
    return (every and every.image) or sources.tier.image


def pushed_pattern(sources: Sources, name: str) -> str | None:
    """Where its builds go. A pin says what runs, not that."""
    own = _own_options(sources).get(name)
    return own.image if own and "{tag}" in (own.image or "") else image_pattern(sources, name)


def image_settings(sources: Sources) -> dict[str, tuple[FieldPath, str | None]]:
    """Each image that a release brings, by name: the setting that would pin it, and where its builds go."""
    shards, migrations = {shard.id for shard in sources.world.shards}, sources.settings.migrations
    names = [
        *sources.world.sources,
        *(name for name, own in _own_options(sources).items() if "{tag}" in str(own.image)),
    ]
    found: dict[str, tuple[FieldPath, str | None]] = {
        name: (("shards" if name in shards else "services", name, "image"), pushed_pattern(sources, name))
        for name in names
    }
    if migrations and "{tag}" in (migrations.image or ""):
        found[MIGRATIONS] = (("migrations", "image"), migrations.image)
    return found


def fill_image(sources: Sources, pattern: str | None, name: str, tag: str | None, problems: list[str]) -> str:
    values = {
        "organization": sanitise(sources.world.organization),
        "project": sources.world.project,
        "shard": name,
        "tag": tag or "",
        "stack": sanitise(sources.name),
        "region": sources.tier.region,
    }
    try:
        if not pattern:
            raise ValueError(f"tier {sources.config.tier} names none. Set one there, or one for each shard.")
        if tag is None and "{tag}" in pattern:
            raise ValueError(f'"{pattern}" needs a tag. Set one in the stack config, such as tag: "1.4.2".')
        image = check_image(re.sub(r"\{(\w+)\}", lambda field: values[field[1]], check_image_pattern(pattern)))
        given = sources.config.tag_in_force
        return given.digests.get(image, image) if given else image
    except ValueError as error:
        problems.append(f"image: {error}")
        return UNBUILT


def pinned_images(sources: Sources) -> dict[str, str]:
    """By its setting, each image that is built from the game's source and does not follow the tag."""
    settings, built = sources.settings, {*sources.world.sources, EVERY}
    tables = {"shards": settings.shards, "services": settings.services, "instances": settings.instances}
    return {
        f"{table}.{name}.image": own.image
        for table, members in tables.items()
        for name, own in members.items()  # type: ignore[attr-defined]
        if own.image and "{tag}" not in own.image and (name in built or table == "instances")
    }


def _own_options(sources: Sources) -> dict[str, ShardOptions | ServiceOptions]:
    settings, world = sources.settings, sources.world
    shards = {shard.id: settings.shards[shard.id] for shard in world.shards if shard.id in settings.shards}
    services = {each.id: settings.services[each.id] for each in world.services if each.id in settings.services}
    return {**shards, **services}
