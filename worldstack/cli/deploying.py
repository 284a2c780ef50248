"""Pulumi's verbs, in the game's terms."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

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
from worldstack.errors import UncheckedWarning, WorldstackError, WorldstackWarning, warnings_to
from worldstack.history.changes import Preview

if TYPE_CHECKING:
    from worldstack.inputs.project import Project

commands = typer.Typer()


class PreviewFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


class Gate(StrEnum):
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
    fail_on: Annotated[Gate | None, typer.Option(help="Exit 1 if the change would do this, or worse.")] = None,
    output: Annotated[PreviewFormat, typer.Option("--format")] = PreviewFormat.TEXT,
    config: ConfigFile = None,
) -> None:
    """Say what `up` would do to the players. Exits 2 if it would be refused."""
    try:
        found = _previewed(stack, config, tag)[1]
    except WorldstackError as error:  # So that a pull request's comment says it too.
        found = Preview(stack, refusals=[str(error)])
    if output is PreviewFormat.JSON:
        print_json(asdict(found))
    else:
        typer.echo(as_markdown(found) if output is PreviewFormat.MARKDOWN else as_text(found), nl=False)
    raise typer.Exit(2 if found.refusals else 1 if fail_on and found.trips(fail_on.value) else 0)


@commands.command()
def up(
    stack: Stack, tag: Tag = None, yes: Yes = False, output: FormatOption = Format.TEXT, config: ConfigFile = None
) -> None:
    """Show the preview, ask, deploy, and print the URLs."""
    chosen, found = _previewed(stack, config, tag)
    _confirm(found, yes)
    from worldstack import automation

    print_urls(automation.up(chosen, stack, note, previewed=found), output)


@commands.command()
def destroy(
    stack: Stack,
    ignore_protect: Annotated[bool, typer.Option("--ignore-protect", help="Consent, for a protected tier.")] = False,
    yes: Yes = False,
    config: ConfigFile = None,
) -> None:
    """Show what would go, ask, and remove it."""
    from worldstack.inputs.sources import stack_documents

    stack_documents(chosen := project(stack, config), stack)
    from worldstack import automation

    _confirm(automation.preview(chosen, stack, destroy=True), yes)
    automation.destroy(chosen, stack, note, ignore_protect=ignore_protect)


def _previewed(stack: str, config: Path | None, tag: str | None) -> tuple["Project", Preview]:
    from worldstack.planning.plan import plan_for_any_tag

    with warnings_to(lambda _: None):  # The preview will have them.
        plan_for_any_tag(chosen := project(stack, config), stack)  # A mistake is told before the slow imports.
    from worldstack import automation
    from worldstack.automation.images.tags import with_tag

    said: list[WorldstackWarning] = []
    with warnings_to(said.append):
        chosen = with_tag(chosen, stack, tag) if tag else chosen
    found = automation.preview(chosen, stack)
    for each in said:
        if str(each) not in (notes := found.unchecked if isinstance(each, UncheckedWarning) else found.warnings):
            notes.append(str(each))
    return chosen, found


def _confirm(found: Preview, yes: bool) -> None:
    if found.refusals:
        raise WorldstackError("\n".join(found.refusals))
    confirm(as_text(found).rstrip(), yes or not found.trips("change"))
