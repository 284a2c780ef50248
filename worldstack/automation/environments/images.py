"""Which images an environment runs."""

from collections.abc import Callable
from functools import cache
from typing import Any

from worldstack.automation.images.build import load_images
from worldstack.errors import refuse
from worldstack.field_paths import value_at, with_value
from worldstack.history.record import Record
from worldstack.inputs.sources import Sources
from worldstack.planning.images import fill_image, image_settings, pinned_images
from worldstack.progress import Report


def built_here(sources: Sources, report: Report) -> dict[str, Any]:
    """As settings for its config."""
    config: dict[str, Any] = {}
    for name, image in load_images(sources, report).items():
        config = with_value(config, image_settings(sources)[name][0], image)
    return config


def from_registry(
    sources: Sources, last: Record | None, read_base: Callable[[], Record | None], report: Report
) -> dict[str, Any]:
    """For each, the commit's image if there is one, or else the branch's last, or else the base stack's."""
    from worldstack.automation.images.registry import by_digest

    assert sources.tier.environments
    base_name, read_base, problems = sources.tier.environments.base, cache(read_base), list[str]()
    config: dict[str, Any] = {}
    for name, (setting, pattern) in image_settings(sources).items():
        if ".".join(setting) in sources.config.own_settings.keys() & pinned_images(sources):
            continue
        own = fill_image(sources, pattern, name, sources.config.tag, problems)
        image = by_digest(own)
        is_own = last and name not in last.config.get("inherited", [])
        if not image and last and is_own and (image := value_at(last.config, setting)):
            report(f"{name}: there is no {own}, so it keeps the branch's last image")
        if not image:
            theirs = base.image_of(name) if (base := read_base()) else None
            image, config["inherited"] = theirs and by_digest(theirs), [*config.get("inherited", []), name]
            report(f"{name}: there is no {own}, so it runs the image of stack {base_name}")
        if not image:
            problems.append(f"{name}: the registry has neither {own} nor an image that stack {base_name} runs.")
        config = with_value(config, setting, image)
    refuse(f"Environment {sources.name}", problems)
    return config
