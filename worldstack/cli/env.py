"""`worldstack env`: short-lived environments."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from worldstack import automation
from worldstack.cli.common import (
    Format,
    FormatOption,
    Yes,
    confirm,
    not_blank,
    note,
    print_json,
    print_table,
    print_urls,
    project,
)
from worldstack.errors import WorldstackError, listed
from worldstack.inputs.lifecycle import is_environment, slug
from worldstack.options.durations import parse_duration

if TYPE_CHECKING:
    from worldstack.automation import Entry, Environments

commands = typer.Typer(help="An environment for each branch or pull request.", no_args_is_help=True)

Name = Annotated[str | None, typer.Argument(help="As `env list` shows it, such as pr-128.", metavar="[NAME]")]
Branch = Annotated[str | None, typer.Option(help="The branch. It names the environment unless --pr does.")]
Pr = Annotated[int | None, typer.Option("--pr", help="The pull request's number.")]
Tier = Annotated[str | None, typer.Option(help="Needed only if several tiers have environments.")]
Timeout = Annotated[int, typer.Option(min=1, help="Seconds to wait for a namespace to go.")]


def environments(tier: str | None = None, holding: str | None = None) -> "Environments":
    found = project()
    if holding and not tier:
        return automation.Environments.holding(found, holding, note)
    return automation.Environments(found, tier, note)


def _name(name: str | None, branch: str | None, pr: int | None) -> str:
    if name and (pr is not None or (branch and name != slug(branch))):
        raise WorldstackError("Name the environment once: by NAME, by --pr or by --branch.")
    if name and not is_environment(name):
        raise WorldstackError(f'"{name}" is no environment\'s name, such as pr-128. For a branch, give --branch.')
    return name or slug(branch, pr)


@commands.command()
def up(
    name: Name = None,
    owner: Annotated[str | None, typer.Option(help="Who to ask about it. The default is you.")] = None,
    branch: Branch = None,
    pr: Pr = None,
    tag: Annotated[
        str | None, typer.Option(callback=not_blank, help="The tag of the commit's images. The default is Git's HEAD.")
    ] = None,
    pin: Annotated[
        list[str] | None, typer.Option(help="As in 'db={stack: staging}'. Kept until other pins are given.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", help="As in MOTD=hello or shards.game.pool_size=2. Kept for later runs."),
    ] = None,
    unset: Annotated[list[str] | None, typer.Option(help="The key of an earlier --set.")] = None,
    tier: Tier = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Make or update an environment from this checkout, wake it, renew it, and print its URLs.

    With no name, it is that of the checkout's branch.
    """
    found = project()
    pins = dict(map(_parse_pin, pin or []))
    from worldstack.automation import checkout
    from worldstack.automation.environments.own_settings import parse_setting

    if not (branch or name) and pr is None:
        branch = checkout.branch(found)
    own = dict(map(parse_setting, settings or []))
    chosen = _name(name, branch, pr)
    note(f"Environment {chosen}")
    urls = environments(tier, name).up(
        chosen, tag=tag, owner=owner, branch=branch, pins=pins, settings=own, unset=unset or []
    )
    print_urls(urls, output)


@commands.command("list")
def list_estate(
    with_retired: Annotated[bool, typer.Option("--all", help="Also those that were removed.")] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Show every stack, standing ones included, as the backend and the clusters have it now."""
    found = project()
    entries = automation.list_estate(found, with_retired=with_retired)
    if output is Format.JSON:
        print_json([asdict(entry) for entry in entries])
        return
    header = ["STACK", "OWNER", "BRANCH", "STATE", "EXPIRES", "CPU", "MEMORY", "HEALTH"]
    print_table([header, *map(_row, entries)])


def _row(entry: "Entry") -> list[str]:
    health = entry.health
    if entry.retired:
        health = f"{entry.retired:%Y-%m-%dT%H:%MZ}: {entry.reason}"
    elif entry.is_expired:
        health += ", but expired"
    if entry.asleep:
        health += f"; asleep: {listed(entry.asleep)}"
    return [
        entry.stack,
        entry.owner or "-",
        entry.branch or "-",
        entry.state or "-",
        f"{entry.expires:%Y-%m-%dT%H:%MZ}" if entry.expires else "-",
        f"{entry.cpu:g}",
        f"{entry.memory}Mi",
        health,
    ]


@commands.command()
def extend(
    name: Name = None,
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
    name = _name(name, branch, pr)
    print(f"{environments(tier, name).extend(name, length):%Y-%m-%dT%H:%M:%SZ}")


@commands.command()
def sleep(name: Name = None, branch: Branch = None, pr: Pr = None, tier: Tier = None) -> None:
    """Stop every pod and keep the data. `env wake` or the next `env up` wakes it."""
    name = _name(name, branch, pr)
    environments(tier, name).sleep(name)


@commands.command()
def wake(
    name: Name = None, branch: Branch = None, pr: Pr = None, tier: Tier = None, output: FormatOption = Format.TEXT
) -> None:
    """Run a sleeping environment again, with the images that it had."""
    name = _name(name, branch, pr)
    print_urls(environments(tier, name).wake(name), output)


@commands.command()
def freeze(name: Name = None, branch: Branch = None, pr: Pr = None, tier: Tier = None) -> None:
    """Stop every pod, keep the data, and refuse deploys and removal until `env thaw`."""
    name = _name(name, branch, pr)
    environments(tier, name).freeze(name)


@commands.command()
def thaw(
    name: Name = None, branch: Branch = None, pr: Pr = None, tier: Tier = None, output: FormatOption = Format.TEXT
) -> None:
    """Run a frozen environment again, with a new expiry."""
    name = _name(name, branch, pr)
    print_urls(environments(tier, name).thaw(name), output)


@commands.command()
def promote(
    name: Name = None,
    branch: Branch = None,
    pr: Pr = None,
    to: Annotated[str | None, typer.Option(help="A standing stack. The default is the tier's base.")] = None,
    tier: Tier = None,
) -> None:
    """Write the branch's own images, by digest, into a standing stack's config. That stack is not deployed."""
    name = _name(name, branch, pr)
    note(f"Review and commit {environments(tier, name).promote(name, to)}. These images override its tag.")


@commands.command()
def down(
    name: Name = None,
    branch: Branch = None,
    pr: Pr = None,
    tier: Tier = None,
    timeout: Timeout = 300,
    reason: Annotated[str | None, typer.Option(help="For `env list --all`.")] = None,
    yes: Yes = False,
) -> None:
    """Remove an environment, with its worlds."""
    name = _name(name, branch, pr)
    confirm(f"This removes environment {name}, with its worlds.", yes)
    environments(tier, name).down(name, timeout, reason)


@commands.command()
def reap(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    tier: Tier = None,
    timeout: Timeout = 300,
    output: FormatOption = Format.TEXT,
) -> None:
    """Remove the environments that have expired. Exits 2 if any could not be, after trying them all."""
    results = list(environments(tier).reap(dry_run=dry_run, timeout=timeout))
    if output is Format.JSON:
        print_json([asdict(result) for result in results])
    else:
        print_table([(result.stack, result.outcome) for result in results])
    if failed := [each.stack for each in results if each.has_failed]:
        raise WorldstackError(f"Could not remove {', '.join(failed)}.")


def _parse_pin(text: str) -> tuple[str, Any]:
    import yaml

    kind, _, value = text.partition("=")
    try:
        return kind.strip(), yaml.safe_load(value) if value.strip().startswith("{") else value
    except (yaml.YAMLError, ValueError):
        raise WorldstackError(f"--pin {kind}: is not valid YAML, such as '{{stack: staging}}'.") from None
