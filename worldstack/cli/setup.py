"""Commands that get a game running."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from worldstack import automation
from worldstack.cli.common import (
    ConfigFile,
    Format,
    FormatOption,
    Stack,
    not_blank,
    note,
    plan_of,
    print_json,
    print_table,
    print_urls,
    project,
)
from worldstack.errors import WorldstackError

commands = typer.Typer()


@commands.command()
def init(
    world: Annotated[Path, typer.Option(help="The game's world.toml.")] = Path("world.toml"),
    context: Annotated[
        str | None, typer.Option(help="The local cluster's context. The default is the current one.")
    ] = None,
    github: Annotated[bool, typer.Option("--github", help="Also add workflows for GitHub Actions.")] = False,
    region: Annotated[str | None, typer.Option(help="The default is the one that the game's code names.")] = None,
) -> None:
    """Add a Pulumi project to this folder. No existing file is changed."""
    from worldstack.cli.scaffold import write_project

    for line in write_project(Path.cwd(), world, context, github, region):
        print(line)


@commands.command()
def start(
    stack: Stack,
    watch: Annotated[bool, typer.Option("--watch", help="Stay, and do it again at each save of a file.")] = False,
    output: FormatOption = Format.TEXT,
    config: ConfigFile = None,
) -> None:
    """Build the shards, load their images, deploy, and print the URLs.

    Only the shards whose code changed restart.
    """
    plan_of(stack, config)  # A mistake in the config is told before the slow imports.
    found = project(stack, config)
    if watch:
        automation.keep_started(found, stack, note, lambda urls: print_urls(urls, output))
    else:
        print_urls(automation.start(found, stack, note), output)


@commands.command()
def build(
    stack: Stack,
    push: Annotated[bool, typer.Option("--push", help="To the tier's registry, with Docker's logins.")] = False,
    tag: Annotated[
        str | None, typer.Option(callback=not_blank, help="For --push. The default is the stack's, or else Git's HEAD.")
    ] = None,
    output: FormatOption = Format.TEXT,
    config: ConfigFile = None,
) -> None:
    """Build the shards and Go services, without Docker, and load their images or push them."""
    if tag and not push:
        raise WorldstackError("--tag is for --push. An image that is loaded is tagged by its content.")
    plan_of(stack, config, any_tag=True)
    found = project(stack, config)
    if push:
        images = automation.push_images(found, stack, tag, note)
    else:
        images = automation.build(found, stack, note)
    if output is Format.JSON:
        print_json(images)
    else:
        print_table(list(images.items()), widest=200)


@commands.command()
def doctor(stack: Stack, output: FormatOption = Format.TEXT, config: ConfigFile = None) -> None:
    """Check what a first deploy needs, and say how to mend what fails. It changes nothing. Exits 1 on a failure."""
    results = automation.examine(project(stack, config), stack)
    if output is Format.JSON:
        print_json(list(map(asdict, results)))
    else:
        for each in results:
            print(f"{each.outcome:<9}  {each.subject:<11}  {each.detail}")
            if each.remedy:
                print(f"{'':<24}{each.remedy}")
    raise typer.Exit(1 if any(each.outcome == "FAILED" for each in results) else 0)


@commands.command("schemas")
def write_schemas() -> None:
    """Write this version's JSON Schemas for world.toml, tiers and stack configs, so that editors complete them."""
    from worldstack.inputs.schemas import schemas

    found = project()
    folder = found.stacks_folder / "schemas"
    folder.mkdir(exist_ok=True)
    for name, text in schemas().items():
        (folder / name).write_text(text, encoding="utf-8")
        print(f"Wrote {found.shown(folder / name)}")
