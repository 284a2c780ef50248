"""Giving one stack exactly the images that another runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from worldstack.automation.estate import read_history
from worldstack.automation.releases.edits import Edit
from worldstack.cluster.api.client import Cluster
from worldstack.errors import WorldstackError, refuse, warn
from worldstack.field_paths import FieldPath, with_value
from worldstack.history.previews import Preview
from worldstack.history.record import Record
from worldstack.inputs.project import Project
from worldstack.inputs.sources import Sources, load_sources
from worldstack.k8s.objects.common import INSTANCE_LABEL, SERVICE_LABEL
from worldstack.planning.images import image_settings
from worldstack.progress import Report


@dataclass(frozen=True)
class Promotion:
    """What a promotion is about to do."""

    edits: list[str]
    """The changes to the target's file."""
    preview: Preview


def promote(
    project: Project,
    source: str,
    target: str,
    report: Report = print,
    *,
    tag: str | None = None,
    confirm: Callable[[Promotion], object] = lambda _: None,
) -> dict[str, str]:
    """Pin `source`'s digests in `target`'s config, deploy that, and return the URLs. The edit is yours to commit.

    `confirm` is called before anything changes, and may raise to call the promotion off.
    """
    edit = _edit_for(project, source, target, tag)
    promotion = Promotion(edit.describe(), edit.preview())
    confirm(promotion)
    return edit.deploy(promotion.preview, report)


def _edit_for(project: Project, source: str, target: str, tag: str | None) -> Edit:
    """With `tag`, it refuses if `source` has moved on to another tag."""
    from worldstack.automation.images.registry import by_digest

    if source == target:
        raise WorldstackError("FROM and TO are the same stack.")
    sources = load_sources(project, target)
    history = read_history(project, source)
    if not history.record or history.releases[-1].outcome == "failed":
        raise WorldstackError(f"The last deploy of stack {source} has not succeeded. Mend that, or roll it back.")
    release = history.releases[-1]
    if tag and release.tag != tag:
        raise WorldstackError(f"Stack {source} runs tag {release.tag} now, not {tag}. Nothing was changed.")

    problems = []
    config: Any = dict(sources.document)
    for name, path in _image_paths(sources, source).items():
        images = sorted(_digests(history.record, name, is_shard=path[0] == "shards"))
        if not images:
            problems.append(f"{name}: stack {source} runs no image of it that a registry has.")
        elif len(images) > 1:
            problems.append(f"{name}: stack {source} runs more than one image of it: {', '.join(images)}.")
        else:
            config = with_value(config, path, images[0])
    migrations = sources.settings.migrations
    if migrations and migrations.image and release.migration_image:
        image = by_digest(release.migration_image) or release.migration_image
        config = with_value(config, ("migrations", "image"), image)
    refuse(f"Promoting {source} to {target}", problems)

    for name, own in sources.settings.instances.items():
        if own.image:
            warn(f"instances.{name}.image is set, and stays as it is.")
    return Edit(project, target, config)


def _image_paths(sources: Sources, source: str) -> dict[str, FieldPath]:
    """For each shard and service that a release brings an image for, the key that pins it."""
    settings = image_settings(sources)
    # Once an image is pinned, these settings no longer show that it follows the tag. The source's settings may.
    if source in sources.project.stack_names:
        settings = image_settings(load_sources(sources.project, source)) | settings
    members = {*sources.world.sources, *(service.id for service in sources.world.services)}
    return {name: setting.path for name, setting in settings.items() if name in members}


def _digests(record: Record, name: str, is_shard: bool) -> set[str]:
    """The images that a shard's instances, or a service, run."""
    from worldstack.automation.images.registry import has_registry, look_up

    members = [each.id for each in record.deployed_world.instances if each.shard.id == name] if is_shard else [name]
    images = {record.images[member] for member in members if member in record.images}
    if all("@" in image for image in images) and not record.has_seeded_images:
        return images

    # A tag may have been pushed again since the deploy, so the pods are asked.
    selector = f"{INSTANCE_LABEL if is_shard else SERVICE_LABEL} in ({','.join(members)})"
    found = {look_up(image) for image in set(_running_images(record, selector)) if has_registry(image)}
    if not found or None in found:
        # A node names an image by the first digest that it had it under, which may be another repository's.
        warn(
            f"No pod of {members[0]} shows a digest that the registry has, so this takes the one that its tag has now."
        )
        found = {look_up(image) for image in images if has_registry(image)}
    return {image for image in found if image}


def _running_images(record: Record, selector: str) -> Iterator[str]:
    """By digest, the image of the first container of each pod that is ready."""
    from worldstack.automation.images.registry import with_digest

    for pod in Cluster(record.context).find("v1", "Pod", record.namespace, selector):
        if "deletionTimestamp" in pod["metadata"]:
            continue
        container = pod["spec"]["containers"][0]
        for status in pod["status"].get("containerStatuses", []):
            if status["name"] == container["name"] and status["ready"]:
                yield with_digest(container["image"], status["imageID"].rpartition("@")[2])
