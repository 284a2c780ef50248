"""`worldstack env`: short-lived environments."""

import subprocess
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer
import yaml

from worldstack.cli.common import Format, FormatOption, Yes, confirm, note, print_json, print_table, print_urls, project
from worldstack.errors import WorldstackError
from worldstack.inputs.lifecycle import parse_duration, slug

if TYPE_CHECKING:
    from worldstack.automation import Environments

commands = typer.Typer(help="An environment for each branch or pull request.", no_args_is_help=True)

Branch = Annotated[str | None, typer.Option(help="The branch. It names the environment unless --pr does.")]
Pr = Annotated[int | None, typer.Option("--pr", help="The pull request's number.")]
Tier = Annotated[str | None, typer.Option(help="Needed only if several tiers have environments.")]
Timeout = Annotated[int, typer.Option(min=1, help="Seconds to wait for a namespace to go.")]


def environments(tier: str | None = None) -> "Environments":
    found = project()
    from worldstack.automation import Environments

    return Environments(found, tier, note)


@commands.command()
def up(
    owner: Annotated[str, typer.Option(help="Who to ask about it.")],
    branch: Branch = None,
    pr: Pr = None,
    tag: Annotated[str | None, typer.Option(help="The tag of the commit's images. The default is Git's HEAD.")] = None,
    pin: Annotated[
        list[str] | None, typer.Option(help="As in 'db={stack: staging}'. Kept until other pins are given.")
    ] = None,
    tier: Tier = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Make or update an environment from this checkout, wake it, extend it, and print its URLs."""
    name, pins = slug(branch, pr), dict(map(_parse_pin, pin or []))
    note(f"Environment {name}")
    print_urls(environments(tier).up(name, tag=tag or _head(), owner=owner, branch=branch, pins=pins), output)


@commands.command("list")
def list_estate(output: FormatOption = Format.TEXT) -> None:
    """Show every stack, standing ones included, as the backend and the clusters have it now."""
    found = project()
    from worldstack.automation import list_estate

    entries = list_estate(found)
    if output is Format.JSON:
        return print_json(list(map(asdict, entries)))
    rows = [
        (
            each.stack,
            each.owner,
            each.branch,
            each.state,
            each.expires and f"{each.expires:%Y-%m-%dT%H:%MZ}",
            f"{each.cpu:g}",
            f"{each.memory}Mi",
            each.health,
        )
        for each in entries
    ]
    return print_table(
        [
            ("STACK", "OWNER", "BRANCH", "STATE", "EXPIRES", "CPU", "MEMORY", "HEALTH"),
            *([str(cell or "-") for cell in row] for row in rows),
        ]
    )


@commands.command()
def extend(
    branch: Branch = None,
    pr: Pr = None,
    by: Annotated[str | None, typer.Option(help="From now, as in 12h or 7d. The default is the tier's ttl.")] = None,
    tier: Tier = None,
) -> None:
    """Move the expiry."""
    try:
        length = parse_duration(by) if by else None
    except ValueError as error:
        raise WorldstackError(f"--by: {error}") from None
    print(f"{environments(tier).extend(slug(branch, pr), length):%Y-%m-%dT%H:%M:%SZ}")


@commands.command()
def sleep(branch: Branch = None, pr: Pr = None, tier: Tier = None) -> None:
    """Stop every pod and keep the data. The next `env up` wakes it."""
    environments(tier).sleep(slug(branch, pr))


@commands.command()
def freeze(branch: Branch = None, pr: Pr = None, tier: Tier = None) -> None:
    """Stop every pod, keep the data, and refuse deploys and removal until `env thaw`."""
    environments(tier).freeze(slug(branch, pr))


@commands.command()
def thaw(branch: Branch = None, pr: Pr = None, tier: Tier = None, output: FormatOption = Format.TEXT) -> None:
    """Run a frozen environment again, with a new expiry."""
    print_urls(environments(tier).thaw(slug(branch, pr)), output)


@commands.command()
def promote(
    branch: Branch = None,
    pr: Pr = None,
    to: Annotated[str | None, typer.Option(help="A standing stack. The default is the tier's base.")] = None,
    tier: Tier = None,
) -> None:
    """Write the branch's own images, by digest, into a standing stack's config. That stack is not deployed."""
    note(f"Review and commit {environments(tier).promote(slug(branch, pr), to)}. These images override its tag.")


@commands.command()
def down(branch: Branch = None, pr: Pr = None, tier: Tier = None, timeout: Timeout = 300, yes: Yes = False) -> None:
    """Remove an environment, with its worlds."""
    confirm(f"This removes environment {(name := slug(branch, pr))}, with its worlds.", yes)
    environments(tier).down(name, timeout)


@commands.command()
def reap(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    tier: Tier = None,
    timeout: Timeout = 300,
    output: FormatOption = Format.TEXT,
) -> None:
    """Remove the environments that have expired. Exits 2 if any could not be, after trying them all."""
    results = list(environments(tier).reap(dry_run=dry_run, timeout=timeout))
    print_json(list(map(asdict, results))) if output is Format.JSON else print_table(
        [(each.stack, each.outcome) for each in results]
    )
    if failed := [each.stack for each in results if each.has_failed]:
        raise WorldstackError(f"Could not remove {', '.join(failed)}.")


def _parse_pin(text: str) -> tuple[str, Any]:
    kind, _, value = text.partition("=")
    try:
        return kind.strip(), yaml.safe_load(value) if value.strip().startswith("{") else value
    except yaml.YAMLError:
        raise WorldstackError(f"--pin {kind}: is not valid YAML, such as '{{stack: staging}}'.") from None


def _head() -> str:
    done = subprocess.run(["git", "rev-parse", "HEAD"], cwd=project().root, capture_output=True, text=True)
    if done.returncode:
        raise WorldstackError("This is no Git checkout, so give the images' tag with --tag.")
    return done.stdout.strip()
