"""Commands that move a release between stacks, or back in time."""

from typing import TYPE_CHECKING, Annotated

import typer

from worldstack.cli.common import (
    Format,
    FormatOption,
    Stack,
    Yes,
    confirm,
    deployed,
    not_blank,
    note,
    plan_of,
    print_json,
    print_table,
    print_urls,
    project,
)
from worldstack.cli.previews import as_text

if TYPE_CHECKING:
    from worldstack.automation import ListedRelease

commands = typer.Typer()


@commands.command()
def promote(
    source: Annotated[str, typer.Argument(metavar="FROM", help="The stack whose images to ship.")],
    target: Annotated[str, typer.Argument(metavar="TO")],
    tag: Annotated[str | None, typer.Option(callback=not_blank, help="Refuse unless FROM still runs this tag.")] = None,
    yes: Yes = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Deploy exactly the digests that FROM runs. They are written to TO's config, for you to commit."""
    found = project()
    found.existing_stack_file(target)
    plan_of(target, any_tag=True)
    from worldstack.automation.releases.promotion import plan_promotion

    edit = plan_promotion(found, source, target, tag)
    previewed, changes = edit.preview(), edit.describe()
    confirm("\n".join([*changes, as_text(previewed).rstrip()]), yes or not (changes or previewed.trips("change")))
    print_urls(edit.deploy(previewed, note), output)
    if changes:
        note(f"Commit {found.shown(found.stack_file(target))}, or the next deploy will undo this.")


@commands.command()
def history(stack: Stack, output: FormatOption = Format.TEXT) -> None:
    """Show the stack's releases, oldest first: who, when, what, and how each ended."""
    found = project()
    found.stack_file(stack)
    from worldstack.automation import list_releases

    releases = list_releases(found, stack)
    if output is Format.JSON:
        print_json([release.model_dump(mode="json") for release in releases])
        return
    header = ["RELEASE", "TIME", "WHO", "COMMIT", "OUTCOME", "WHAT"]
    print_table([header, *map(_history_row, releases)])


def _history_row(release: "ListedRelease") -> list[str]:
    return [
        str(release.number),
        f"{release.time:%Y-%m-%dT%H:%M:%SZ}" if release.time else "-",
        release.who or "-",
        release.commit[:12] if release.commit else "-",
        f"{release.outcome}, rolled back" if release.was_rolled_back else release.outcome,
        "; ".join(release.changes) or "-",
    ]


@commands.command()
def rollback(
    stack: Stack,
    to: Annotated[int | None, typer.Option(help="A release's number in `worldstack history`.")] = None,
    with_snapshots: Annotated[
        bool, typer.Option("--with-snapshots", help="Also put each world back as that release's image left it.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Go back to the last good release, with its images and its config. Again, to go further back.

    It edits the stack config and deploys that. Commit the change, or the next deploy will undo it.
    """
    game = deployed(stack)
    from worldstack.automation.releases import rollback
    from worldstack.operations import notices
    from worldstack.operations.keeper_client import keeper_client
    from worldstack.operations.snapshots.checkpoints import list_checkpoints
    from worldstack.operations.snapshots.replacing import Replacement

    steps = rollback.plan_rollback(game, to)
    release, previewed = steps.release, steps.edit.preview()
    about = f", of {release.time:%Y-%m-%d %H:%M} UTC by {release.who}" if release.time else ""
    lines = [f"Back to release {release.number}{about}{', which failed' * (release.outcome == 'failed')}."]
    lines += [*steps.edit.describe(), as_text(previewed).rstrip()]
    worlds = {name: images for name, images in steps.images.items() if name in game.instances}
    next_images = {name: then for name, (_, then) in worlds.items()}
    if not with_snapshots:
        rollback.warn_of_other_formats(game, steps)
        lines += notices.other_image_notices(game, {name: now for name, (now, _) in worlds.items()}, next_images)
        confirm("\n".join(lines), yes)
        return rollback.roll_back(game, steps, previewed, note)
    with keeper_client(game) as keeper:
        chosen = list(rollback.checkpoints_before(game, list_checkpoints(keeper.read_store().worlds), steps))
        lines += (f"{it.instance}: world back to tick {it.tick}, of {it.time:%Y-%m-%d %H:%M:%S} UTC" for it in chosen)
        lines += (
            notices.other_world_notices(game, worlds)
            if worlds
            else ["No shard's image changes, so no world goes back."]
        )
        lines += ["The database stays as it is now."] * bool(game.plan.game.db_dsn and worlds)
        confirm("\n".join(lines), yes)
        return Replacement(keeper, note).with_checkpoints(
            chosen, for_images=next_images, restart=lambda: rollback.roll_back(game, steps, previewed, note)
        )
