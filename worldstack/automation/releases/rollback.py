"""Going back to an earlier release: its images and its config."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from worldstack.automation.estate import read_history
from worldstack.automation.releases.edits import Edit
from worldstack.errors import WorldstackError, collected_warnings, could_not_check, warn
from worldstack.field_paths import with_value
from worldstack.history.previews import Preview
from worldstack.history.record import Record, configured_images, seeded_images
from worldstack.history.releases import NOT_ROLLED_BACK, Release, rollback_target
from worldstack.inputs.request import Request
from worldstack.inputs.sources import Sources
from worldstack.inputs.stack import StackConfig
from worldstack.operations.deployed import Deployed
from worldstack.operations.keeper_client import keeper_client
from worldstack.operations.restarting import restart
from worldstack.operations.snapshots.checkpoints import ListedCheckpoint
from worldstack.planning.plan import Plan, plan
from worldstack.planning.target import Target
from worldstack.progress import Report


@dataclass(frozen=True)
class Rollback:
    release: Release
    images: dict[str, tuple[str, str]]
    """For each instance and service that changes: its image now, and the one to go back to."""
    edit: Edit


def plan_rollback(game: Deployed, to: int | None = None) -> Rollback:
    project, stack = game.plan.sources.project, game.name
    if stack not in project.stack_names:
        raise WorldstackError(f"Stack {stack} has no config file to take back. Deploy the earlier commit instead.")
    history = read_history(project, stack)
    record = history.record
    if not record:
        raise WorldstackError(f"Stack {stack} has never been deployed with success, so there is nothing to go back to.")
    now = _plan(Target(project, stack).sources.remembering(record.given_tag))
    release = rollback_target(history.releases, to)
    _check_files(release, history.releases[-1], Record.of(now, record).release(now))

    seeded = seeded_images(now)
    wanted = {
        name: it for name, it in release.images_for(now.world).items() if name in game.workloads and name not in seeded
    }
    own = game.pods()
    running = {name: game.running_image(own[name]) or _last_image(game, record, name, wanted[name]) for name in wanted}
    images = {name: (running[name], image) for name, image in wanted.items() if image != running[name]}
    return Rollback(release, images, _edit_back_to(release, now))


def _check_files(release: Release, last: Release, planned: Release) -> None:
    """A rollback takes back the stack config alone. `planned` is what a deploy of the files would be now."""
    if not release.files or release.files == planned.files:
        return
    since = f"commit {release.commit[:12]}" if release.commit else f"release {release.number}"
    changed = f"The tier, world.toml or another file has changed since {since}"
    if release.content == last.content == planned.content:
        raise WorldstackError(f"{changed}, and nothing else has. Take that back in Git, and deploy.")
    warn(f"{changed}. A rollback leaves that as it is.")


def _last_image(game: Deployed, record: Record, name: str, wanted: str) -> str:
    """For a world that no pod runs. After a rollback that failed, its Deployment has the wanted image already."""
    return record.images.get(name, wanted) if game.image(name) == wanted else game.image(name)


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
        with keeper_client(game) as keeper:
            stored = keeper.read_store().worlds if game.cron_jobs("checkpoints") else {}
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


def roll_back(game: Deployed, rollback: Rollback, previewed: Preview, report: Report) -> None:
    # A pod that gave its world back does not ask again, and Pulumi sees nothing to change.
    restart(game, [name for name, (_, image) in rollback.images.items() if game.image(name) == image], report)
    rollback.edit.deploy(previewed, report)


def _edit_back_to(release: Release, now: Plan) -> Edit:
    sources = now.sources
    config: dict[str, Any] = {}
    for key, value in release.config.items():
        if key in StackConfig.model_fields and key not in NOT_ROLLED_BACK:
            config[key] = value
    for key, value in sources.document.items():
        if key in NOT_ROLLED_BACK or key not in StackConfig.model_fields:
            config[key] = value
    request = Request(given_tag=release.given_tag, forget_given_tag=not release.given_tag, returns_to=release.number)

    # That config may no longer give the release's images, as when they were built here. Those are then pinned.
    then = _plan(Edit(sources.project, sources.name, config, request).target.sources)
    configured, seeded = configured_images(then), seeded_images(then)
    instances = {instance.id for instance in then.world.instances}
    for name, image in release.images_for(then.world).items():
        if configured[name] != image and name not in seeded:
            config = with_value(config, ("instances" if name in instances else "services", name, "image"), image)
    return Edit(sources.project, sources.name, config, request)


def _plan(sources: Sources) -> Plan:
    with collected_warnings():  # The preview gives them.
        return plan(sources)
