"""Commands that move a release between stacks, or back in time."""

from typing import TYPE_CHECKING, Annotated

import typer

from worldstack import automation
from worldstack.cli.common import (
    Format,
    FormatOption,
    Stack,
    Yes,
    confirm,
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
    from worldstack.automation import ListedRelease, Promotion, Rollback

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
    plan_of(target, any_tag=True)  # A mistake in the config is told before the slow imports.

    def ask(promotion: "Promotion") -> None:
        changes_nothing = not promotion.edits and not promotion.preview.trips("change")
        confirm("\n".join([*promotion.edits, as_text(promotion.preview).rstrip()]), yes or changes_nothing)

    print_urls(automation.promote(found, source, target, note, tag=tag, confirm=ask), output)


@commands.command()
def history(stack: Stack, output: FormatOption = Format.TEXT) -> None:
    """Show the stack's releases, oldest first: who, when, what, and how each ended."""
    found = project()
    found.stack_file(stack)  # Refuses text that cannot name a stack.
    releases = automation.list_releases(found, stack)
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

    def ask(planned: "Rollback") -> None:
        confirm(_describe(planned), yes)

    automation.rollback(project(), stack, note, to=to, with_snapshots=with_snapshots, confirm=ask)


def _describe(rollback: "Rollback") -> str:
    release = rollback.release
    heading = f"Back to release {release.number}"
    if release.time:
        heading += f", of {release.time:%Y-%m-%d %H:%M} UTC by {release.who}"
    if release.outcome == "failed":
        heading += ", which failed"
    return "\n".join([f"{heading}.", *rollback.edits, as_text(rollback.preview).rstrip(), *rollback.notices])
