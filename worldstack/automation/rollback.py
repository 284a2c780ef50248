"""Going back to the images that were deployed before."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pulumi import automation as auto

from worldstack.automation import stacks
from worldstack.automation.pulumi import engine
from worldstack.automation.pulumi.events import Report
from worldstack.errors import WorldstackError, could_not_check, warn
from worldstack.history.record import Record, Release, configured_images, seeded_images
from worldstack.inputs.project import Project
from worldstack.inputs.sources import sources_of
from worldstack.k8s.paths import FieldPath, leaves, with_value
from worldstack.operations.checkpoints import ListedCheckpoint
from worldstack.operations.deployed import Deployed
from worldstack.operations.keepers import cron_jobs, open_keepers
from worldstack.planning.plan import Plan, plan


@dataclass(frozen=True)
class Rollback:
    images: dict[str, tuple[str, str]]
    """For each instance and service that changes: its image now, and the one to go back to."""
    edits: dict[FieldPath, str | None]
    """To the stack config. None removes a key."""


def plan_rollback(stack: auto.Stack, game: Deployed) -> Rollback:
    """After a deploy that failed, back to the last that succeeded. Otherwise back to the one before that."""
    record = Record.from_output(engine.outputs(stack).get("record"), game.name)
    if not record:
        raise WorldstackError(
            f"Stack {game.name} has never been deployed with success, so there is nothing to go back to."
        )
    seeded, configured = seeded_images(game.plan), configured_images(game.plan)
    now = {name: game.image(name) for name in game.workloads if name in configured and name not in seeded}
    has_moved_on = any(
        record.images.get(name, image) != image or configured[name] != image for name, image in now.items()
    )
    release = Release(images=record.images, config=record.config) if has_moved_on else record.previous
    if not release:
        raise WorldstackError(f"Stack {game.name} has only ever run the images that it runs now.")
    wanted = {name: image for name, image in release.images.items() if name in now}
    return Rollback(
        {name: (now[name], image) for name, image in wanted.items() if image != now[name]},
        _edits(game.plan, release, wanted),
    )


def checkpoints_before(
    game: Deployed, found: Sequence[ListedCheckpoint], rollback: Rollback
) -> Iterator[ListedCheckpoint]:
    """Each world as the image that it returns to last saved it."""
    for name in game.instances:
        if name in rollback.images:
            image = rollback.images[name][1]
            last_saves = [each for each in found if (each.instance, each.kind, each.image) == (name, "deploy", image)]
            if not last_saves:
                raise WorldstackError(f"{name} has no checkpoint from the end of {image}. Roll back without snapshots.")
            yield last_saves[-1]


def warn_of_other_formats(game: Deployed, rollback: Rollback) -> None:
    """An older engine may take a newer snapshot without an error, and lose or invent entities."""
    try:
        with open_keepers(game) as keepers:
            stored = keepers.report() if cron_jobs(game, "checkpoints") else {}
    except WorldstackError as error:
        return could_not_check(f"that the old images can read the worlds as they are now. {error}")
    for name in sorted(stored.keys() & rollback.images.keys()):
        image, now = rollback.images[name][1], stored[name].snapshot.format
        formats = [each.format for each in stored[name].journal.checkpoints if each.image == image and each.format]
        if now and formats and formats[-1] != now:
            warn(
                f"{name}: its world is saved in format {now}, and {image} last saw format {formats[-1]}, so it may "
                "fail or misread it. To take the world back too, use --with-snapshots."
            )
    return None


def roll_back(project: Project, stack: auto.Stack, rollback: Rollback, report: Report) -> None:
    engine.edit_config(stack, rollback.edits, report)
    stacks.up(project, stack.name, report)


def _edits(current: Plan, release: Release, wanted: Mapping[str, str]) -> dict[FieldPath, str | None]:
    """The old config's tag and images. Where those no longer give the old image, a pin of it."""
    config = current.sources.config.model_dump(mode="json", exclude_unset=True)
    now, then = _image_settings(config), _image_settings(release.config)
    known = {
        "tag": [],
        "shards": ["*", *(shard.id for shard in current.world.shards)],
        "instances": wanted,
        "services": ["*", *wanted],
    }
    edits = {
        path: then.get(path)
        for path in now | then
        if now.get(path) != then.get(path) and (len(path) == 1 or path[1] in known[path[0]])
    }
    for path, value in edits.items():
        config = with_value(config, path, value)
    sources = current.sources
    secrets = [key for each in current.references.values() if (key := each.pulumi_secret)]
    result = configured_images(plan(sources_of(sources.project, sources.name, config, secrets)))
    instances = {instance.id for instance in current.world.instances}
    pins = {
        ("instances" if name in instances else "services", name, "image"): image
        for name, image in wanted.items()
        if result[name] != image
    }
    return edits | pins


def _image_settings(config: Mapping[str, Any]) -> dict[FieldPath, str]:
    tables = ("shards", "instances", "services")
    return {
        path: value
        for path, value in leaves(config)
        if value and (path == ("tag",) or (path[0] in tables and path[2:] == ("image",)))
    }
