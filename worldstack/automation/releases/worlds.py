"""What going back to older images means for the worlds. `images` has the older image of each instance that changes."""

from collections.abc import Mapping, Sequence

from worldstack.errors import WorldstackError, refuse
from worldstack.history.checks.unchecked import go_on_unchecked
from worldstack.k8s.keeper.cron_jobs import CHECKPOINTS_COMPONENT
from worldstack.operations.deployed import Deployed
from worldstack.operations.keeper_client import NEVER_RUN, KeeperClient, keeper_client
from worldstack.operations.notices import other_world_notices
from worldstack.operations.snapshots.checkpoints import ListedCheckpoint, list_checkpoints


def last_saves_by(keeper: KeeperClient, images: Mapping[str, str]) -> list[ListedCheckpoint]:
    """Each world as its older image last saved it. One that has slept through the newer image is like that already."""
    worlds = keeper.read_store().worlds
    at_deploys = [each for each in list_checkpoints(worlds) if each.kind == "deploy"]
    chosen = []
    for name, image in images.items():
        journal = worlds.get(name, NEVER_RUN).journal
        if keeper.game.may_sleep(name) and (journal.image == image or not journal.has_booted):
            continue
        saves = [each for each in at_deploys if each.instance == name and each.image == image]
        if not saves:
            raise WorldstackError(f"{name} has no checkpoint from the end of {image}. Roll back without snapshots.")
        chosen.append(saves[-1])
    return chosen


def describe_rewinds(game: Deployed, checkpoints: Sequence[ListedCheckpoint]) -> list[str]:
    if not checkpoints:
        return ["No other image has run since, so no world goes back."]
    lines = [
        f"{each.instance}: world back to tick {each.tick}, of {each.time:%Y-%m-%d %H:%M:%S} UTC" for each in checkpoints
    ]
    lines += other_world_notices(game, [each.instance for each in checkpoints])
    if game.plan.game.db_dsn:
        lines.append("The database stays as it is now.")
    return lines


def refuse_other_formats(game: Deployed, images: Mapping[str, str]) -> None:
    """An older engine may take a newer snapshot without an error, and lose or invent entities."""
    if not (images and game.cron_jobs(CHECKPOINTS_COMPONENT)):
        return
    try:
        with keeper_client(game) as keeper:
            stored = keeper.read_store().worlds
    except WorldstackError as error:
        what = f"that the old images can read the worlds as they are now. {error}"
        go_on_unchecked(game.plan.sources, what, "formats")
        return
    problems = []
    for name in sorted(stored.keys() & images.keys()):
        image = images[name]
        now = stored[name].snapshot.format
        formats = [each.format for each in stored[name].journal.checkpoints if each.image == image and each.format]
        if now and formats and formats[-1] != now:
            problems.append(
                f"{name}: its world is saved in format {now}, and {image} last saw format {formats[-1]}, so it may "
                "fail or misread it. To take the world back too, use --with-snapshots."
            )
    refuse("Nothing was rolled back", problems)
