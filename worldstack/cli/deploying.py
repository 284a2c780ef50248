"""Pulumi's verbs, in the game's terms."""

from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from worldstack.cli.common import (
    Format,
    FormatOption,
    Stack,
    Yes,
    confirm,
    note,
    plan_of,
    print_json,
    print_urls,
    project,
)
from worldstack.cli.previews import as_markdown, as_text
from worldstack.errors import WorldstackError, warnings_to
from worldstack.history.changes import Preview

commands = typer.Typer()


class PreviewFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


class Gate(StrEnum):
    RESTART = "restart"
    DATA_LOSS = "data-loss"
    CHANGE = "change"


@commands.command()
def preview(
    stack: Stack,
    fail_on: Annotated[Gate | None, typer.Option(help="Exit 1 if the change would do this, or worse.")] = None,
    output: Annotated[PreviewFormat, typer.Option("--format")] = PreviewFormat.TEXT,
) -> None:
    """Say what `up` would do to the players. Exits 2 if it would be refused."""
    try:
        found = _previewed(stack)
    except WorldstackError as error:  # So that a pull request's comment says it too.
        found = Preview(stack, refusals=[str(error)])
    if output is PreviewFormat.JSON:
        print_json(asdict(found))
    else:
        typer.echo(as_markdown(found) if output is PreviewFormat.MARKDOWN else as_text(found), nl=False)
    raise typer.Exit(2 if found.refusals else 1 if fail_on and found.trips(fail_on.value) else 0)


@commands.command()
def up(stack: Stack, yes: Yes = False, output: FormatOption = Format.TEXT) -> None:
    """Show the preview, ask, deploy, and print the URLs."""
    found = _confirmed_preview(stack, yes, destroy=False)
    from worldstack import automation

    print_urls(automation.up(project(), stack, note, previewed=found), output)


@commands.command()
def destroy(
    stack: Stack,
    ignore_protect: Annotated[bool, typer.Option("--ignore-protect", help="Consent, for a protected tier.")] = False,
    yes: Yes = False,
) -> None:
    """Show what would go, ask, and remove it."""
    _confirmed_preview(stack, yes, destroy=True)
    from worldstack import automation

    automation.destroy(project(), stack, note, ignore_protect=ignore_protect)


def _previewed(stack: str, destroy: bool = False) -> Preview:
    project().existing_stack_file(stack)
    if not destroy:
        with warnings_to(lambda _: None):  # The preview will have them.
            plan_of(stack)  # A mistake in the files is told before the slow imports.
    from worldstack import automation

    return automation.preview(project(), stack, destroy=destroy)


def _confirmed_preview(stack: str, yes: bool, destroy: bool) -> Preview:
    found = _previewed(stack, destroy)
    if found.refusals:
        raise WorldstackError("\n".join(found.refusals))
    confirm(as_text(found).rstrip(), yes or not found.trips("change"))
    return found
