"""Tags, and what the registry has under them."""

from collections.abc import Iterable

from worldstack.cluster.api.client import in_parallel
from worldstack.errors import WorldstackError, could_not_check, refuse, warn, warnings_to
from worldstack.history.record import configured_images
from worldstack.inputs.project import Project
from worldstack.inputs.sources import load_sources
from worldstack.k8s.objects.common import present
from worldstack.planning.plan import Plan, plan


def with_tag(project: Project, stack: str, tag: str) -> Project:
    """With the stack on that tag's images. They go by digest, so one that is the same as before does not restart."""
    with warnings_to(lambda _: None):  # The preview will have them.
        load_sources(project, stack, {"tag": tag})
        sources = load_sources(project, stack)
        given = present(tag=tag, instead_of=sources.config.tag)
        tagged = [_images(plan(load_sources(project, stack, {"given_tag": given | {"tag": it}}))) for it in (tag, "_")]
    if not (following := tagged[0] - tagged[1]):
        warn(f"No image of stack {stack} follows the tag: each is pinned, or has no {{tag}} in it.")
    found = _looked_up(following)
    advice = f"Push it with `worldstack build {stack} --push --tag {tag}`."
    refuse(f"Tag {tag}", [f"{image} does not exist. {advice}" for image, pinned in found.items() if not pinned])
    return project.with_config(stack, {**sources.document, "given_tag": given | present(digests=found)})


def warn_of_missing(images: Iterable[str]) -> None:
    for image, pinned in _looked_up(images).items():
        if not pinned:
            warn(f"The registry has no {image}. Unless the nodes have it, `up` will stop before any world does.")


def _images(stack: Plan) -> set[str]:
    return {*configured_images(stack).values(), *filter(None, [stack.migration_image])}


def _looked_up(images: Iterable[str]) -> dict[str, str | None]:
    """Without those that could not be asked for. The nodes may have a login that we lack."""
    if not (images := sorted(images)):
        return {}
    from worldstack.automation.images.registry import has_registry, look_up

    def entry(image: str) -> dict[str, str | None]:
        try:
            return {image: look_up(image)}
        except WorldstackError as error:
            could_not_check(f"that {image} exists. {error}")
            return {}

    return {
        image: pinned for each in in_parallel(entry, filter(has_registry, images)) for image, pinned in each.items()
    }
