"""Pulumi's verbs, in the game's terms."""

from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from worldstack import automation
from worldstack.cli.common import (
    ConfigFile,
    Format,
    FormatOption,
    Stack,
    Yes,
    confirm,
    not_blank,
    note,
    print_json,
    print_urls,
    project,
)
from worldstack.cli.previews import as_markdown, as_text
from worldstack.errors import WorldstackError
from worldstack.history.previews import Preview

if TYPE_CHECKING:
    from worldstack.inputs.project import Project

commands = typer.Typer()


class PreviewFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


class FailOn(StrEnum):
    RESTART = "restart"
    DATA_LOSS = "data-loss"
    CHANGE = "change"


Tag = Annotated[
    str | None,
    typer.Option(
        callback=not_blank, help="Deploy this tag's images. The stack remembers it until its own tag changes."
    ),
]


@commands.command()
def preview(
    stack: Stack,
    tag: Tag = None,
    fail_on: Annotated[FailOn | None, typer.Option(help="Exit 1 if the change would do this, or worse.")] = None,
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Also try each new release on a copy of the worlds.")
    ] = False,
    output: Annotated[PreviewFormat, typer.Option("--format")] = PreviewFormat.TEXT,
    config: ConfigFile = None,
) -> None:
    """Say what `up` would do to the players. Exits 2 if it would be refused."""
    try:
        found = _preview(project(stack, config), stack, tag, rehearse)
    except WorldstackError as error:  # So that a pull request's comment says it too.
        found = Preview(stack, refusals=[str(error)])
    if output is PreviewFormat.JSON:
        print_json({key: value for key, value in asdict(found).items() if key not in ("given_tag", "left_out")})
    elif output is PreviewFormat.MARKDOWN:
        typer.echo(as_markdown(found), nl=False)
    else:
        typer.echo(as_text(found), nl=False)
    if found.refusals:
        raise typer.Exit(2)
    if fail_on and found.trips(fail_on.value):
        raise typer.Exit(1)


@commands.command()
def up(
    stack: Stack, tag: Tag = None, yes: Yes = False, output: FormatOption = Format.TEXT, config: ConfigFile = None
) -> None:
    """Show the preview, ask, deploy, and print the URLs."""
    chosen = project(stack, config)
    found = _preview(chosen, stack, tag)
    _confirm(found, yes)
    print_urls(automation.up(chosen, stack, note, previewed=found), output)


@commands.command()
def destroy(
    stack: Stack,
    ignore_protect: Annotated[bool, typer.Option("--ignore-protect", help="Consent, for a protected tier.")] = False,
    yes: Yes = False,
    config: ConfigFile = None,
) -> None:
    """Show what would go, ask, and remove it."""
    from worldstack.inputs.stack_file import read_stack_file

    chosen = project(stack, config)
    read_stack_file(chosen, stack)  # A mistyped name is told before the slow imports.
    _confirm(automation.preview(chosen, stack, destroy=True), yes)
    automation.destroy(chosen, stack, note, ignore_protect=ignore_protect)


def _preview(chosen: "Project", stack: str, tag: str | None, rehearse: bool = False) -> Preview:
    from worldstack.planning.target import Target

    _ = Target(chosen, stack).plan  # A mistake is told before the slow imports.
    return automation.preview(chosen, stack, tag=tag, rehearse=rehearse)


def _confirm(found: Preview, yes: bool) -> None:
    if found.refusals:
        raise WorldstackError("\n".join(found.refusals))
    confirm(as_text(found).rstrip(), yes or not found.trips("change"))
