"""Commands that get a game running."""

from pathlib import Path
from typing import Annotated

import typer

from worldstack.cli.common import (
    Format,
    FormatOption,
    Stack,
    note,
    plan_of,
    print_json,
    print_table,
    print_urls,
    project,
)
from worldstack.cli.scaffold import write_project
from worldstack.inputs.schemas import schemas

commands = typer.Typer()


@commands.command()
def init(
    world: Annotated[Path, typer.Option(help="The game's world.toml.")] = Path("world.toml"),
    context: Annotated[
        str | None, typer.Option(help="The local cluster's context. The default is the current one.")
    ] = None,
    github: Annotated[bool, typer.Option("--github", help="Also add workflows for GitHub Actions.")] = False,
) -> None:
    """Add a Pulumi project to this folder. No existing file is changed."""
    for line in write_project(Path.cwd(), world, context, github):
        print(line)


@commands.command()
def start(stack: Stack, output: FormatOption = Format.TEXT) -> None:
    """Build the shards, load their images, deploy, and print the URLs.

    Only the shards whose code changed restart.
    """
    plan_of(stack)  # A mistake in the config is told before the slow imports.
    from worldstack.automation import start

    print_urls(start(project(), stack, note), output)


@commands.command()
def build(stack: Stack, output: FormatOption = Format.TEXT) -> None:
    """Build the shards and load their images, for the next `pulumi up`."""
    plan_of(stack)
    from worldstack.automation.build import build_images, buildable

    images = build_images(buildable(project(), stack), note)
    print_json(images) if output is Format.JSON else print_table(list(images.items()))


@commands.command("schemas")
def write_schemas() -> None:
    """Write this version's JSON Schemas for world.toml, tiers and stack configs, so that editors complete them."""
    found = project()
    (folder := found.stacks_folder / "schemas").mkdir(exist_ok=True)
    for name, text in schemas().items():
        (folder / name).write_text(text, encoding="utf-8")
        print(f"Wrote {found.shown(folder / name)}")
