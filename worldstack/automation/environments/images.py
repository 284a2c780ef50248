"""Which images an environment runs."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from worldstack.automation.estate import read_history
from worldstack.automation.images.build import load_images
from worldstack.errors import refuse
from worldstack.field_paths import FieldPath, value_at, with_value
from worldstack.history.record import Record
from worldstack.inputs.request import split_environment
from worldstack.inputs.sources import Sources
from worldstack.planning.images import MIGRATIONS, fill_image, image_settings, pinned_images
from worldstack.progress import Report


@dataclass
class ChosenImages:
    pins: dict[str, Any] = field(default_factory=dict)
    """The keys of a stack config that pin them."""
    inherited: list[str] = field(default_factory=list)
    """The shards and services that run the base stack's image."""


def built_here(sources: Sources, report: Report) -> ChosenImages:
    chosen = ChosenImages()
    settings = image_settings(sources)
    for name, image in load_images(sources, report).items():
        chosen.pins = with_value(chosen.pins, settings[name].path, image)
    return chosen


def from_registry(sources: Sources, last: Record | None, report: Report) -> ChosenImages:
    """Each is the commit's image if there is one, or else the branch's last image, or else the base stack's."""
    from worldstack.automation.images.registry import by_digest

    assert sources.tier.environments
    assert sources.request.environment
    base = sources.tier.environments.base
    read_base_record = cache(lambda: read_history(sources.project, base).record)
    pinned_by_hand = sources.request.environment.own_settings.keys() & pinned_images(sources)

    chosen = ChosenImages()
    problems: list[str] = []
    for name, setting in image_settings(sources).items():
        if ".".join(setting.path) in pinned_by_hand:
            continue
        wanted = fill_image(sources, setting.pattern, name, sources.image_tag, problems)
        image = by_digest(wanted)
        if not image and last:
            image = _own_image(last, name, setting.path)
            if image:
                report(f"{name}: there is no {wanted}, so it keeps the branch's last image")
        if not image:
            base_record = read_base_record()
            base_image = base_record.image_of(name) if base_record else None
            image = by_digest(base_image) if base_image else None
            chosen.inherited.append(name)
            report(f"{name}: there is no {wanted}, so it runs the image of stack {base}")
        if not image:
            problems.append(f"{name}: the registry has neither {wanted} nor an image that stack {base} runs.")
        chosen.pins = with_value(chosen.pins, setting.path, image)
    refuse(f"Environment {sources.name}", problems)
    return chosen


def own_images(record: Record, standing: Sources) -> dict[FieldPath, str]:
    """The environment's own images that a standing stack has a use for, by the key that pins each."""
    paths: dict[str, FieldPath] = {shard.id: ("shards", shard.id, "image") for shard in standing.world.shards}
    paths |= {service.id: ("services", service.id, "image") for service in standing.world.services}
    if standing.settings.migrations:
        paths[MIGRATIONS] = ("migrations", "image")
    images = {path: _own_image(record, name, path) for name, path in paths.items()}
    return {path: image for path, image in images.items() if image}


def _own_image(record: Record, name: str, path: FieldPath) -> str | None:
    config, environment = split_environment(record.config)
    if name in environment.inherited:
        return None
    image: str | None = value_at(config, path)
    return image
