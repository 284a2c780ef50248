"""Giving one stack exactly the images that another runs."""

from typing import Any

from worldstack.automation.environments.summaries import read_stack
from worldstack.automation.releases.edits import Edit
from worldstack.cluster.api.client import Cluster
from worldstack.errors import WorldstackError, refuse, warn
from worldstack.field_paths import FieldPath, with_value
from worldstack.history.record import Record, history_of
from worldstack.inputs.project import Project
from worldstack.inputs.sources import load_sources
from worldstack.k8s.objects.common import INSTANCE_LABEL, SERVICE_LABEL
from worldstack.planning.images import image_settings
from worldstack.progress import Report


def promote(
    project: Project, source: str, target: str, report: Report = print, *, tag: str | None = None
) -> dict[str, str]:
    """Pin `source`'s digests in `target`'s config, deploy that, and return the URLs. The edit is yours to commit."""
    edit = plan_promotion(project, source, target, tag)
    return edit.deploy(edit.preview(), report)


def plan_promotion(project: Project, source: str, target: str, tag: str | None = None) -> Edit:
    """With `tag`, it refuses if `source` has moved on to another."""
    from worldstack.automation.images.registry import by_digest

    if source == target:
        raise WorldstackError("FROM and TO are the same stack.")
    sources, known = load_sources(project, target), read_stack(project, source)
    history = history_of(known.record, known.attempt)
    if not known.record or history[-1].outcome == "failed":
        raise WorldstackError(f"The last deploy of stack {source} has not succeeded. Mend that, or roll it back.")
    if tag and history[-1].tag != tag:
        raise WorldstackError(f"Stack {source} runs tag {history[-1].tag} now, not {tag}. Nothing was changed.")

    problems, pins = list[str](), dict[FieldPath, str]()
    instances = known.record.deployed_world.instances
    # Once pinned, TO's own settings no longer show that an image follows the tag. FROM's may.
    theirs = load_sources(project, source) if source in project.stack_names else sources
    members_here = {*sources.world.sources, *(each.id for each in sources.world.services)}
    for name, (setting, _) in (image_settings(theirs) | image_settings(sources)).items():
        if name not in members_here:
            continue
        is_shard = setting[0] == "shards"
        members = [each.id for each in instances if each.shard.id == name] if is_shard else [name]
        match sorted(_digests(known.record, members, INSTANCE_LABEL if is_shard else SERVICE_LABEL)):
            case [image]:
                pins[setting] = image
            case []:
                problems.append(f"{name}: stack {source} runs no image of it that a registry has.")
            case images:
                problems.append(f"{name}: stack {source} runs more than one image of it: {', '.join(images)}.")
    if sources.settings.migrations and sources.settings.migrations.image and (ran := history[-1].migration_image):
        pins["migrations", "image"] = by_digest(ran) or ran
    refuse(f"Promoting {source} to {target}", problems)
    for name, own in sources.settings.instances.items():
        if own.image:
            warn(f"instances.{name}.image is set, and stays as it is.")
    config: Any = dict(sources.document)
    for path, image in pins.items():
        config = with_value(config, path, image)
    return Edit(project, target, config)


def _digests(record: Record, members: list[str], label: str) -> set[str]:
    """A tag may have been pushed again since, so for one of those the pods are asked."""
    from worldstack.automation.images.registry import has_registry, look_up, with_digest

    images = {record.images[name] for name in members if name in record.images}
    if all("@" in image for image in images) and not record.has_seeded_images:
        return images
    pods = Cluster(record.context).find("v1", "Pod", record.namespace, f"{label} in ({','.join(members)})")
    running = {
        with_digest(main["image"], status["imageID"].rpartition("@")[2])
        for pod in pods
        for main in pod["spec"]["containers"][:1]
        for status in pod["status"].get("containerStatuses", [])
        if status["name"] == main["name"] and status["ready"] and "deletionTimestamp" not in pod["metadata"]
    }
    found = {look_up(image) for image in running if has_registry(image)}
    if found and None not in found:
        return set(filter(None, found))
    # A node names an image by the first digest that it had it under, which may be another repository's.
    warn(f"No pod of {members[0]} shows a digest that the registry has, so this takes the one that its tag has now.")
    return {pinned for image in images if has_registry(image) and (pinned := look_up(image))}
