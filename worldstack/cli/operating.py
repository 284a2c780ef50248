"""Commands for whoever is on call."""

import sys
import time
from dataclasses import asdict
from datetime import UTC, datetime
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

import typer

from worldstack.cli.common import (
    ConfigFile,
    Force,
    Format,
    FormatOption,
    Instance,
    Stack,
    Yes,
    confirm,
    deployed,
    note,
    plan_of,
    print_json,
    print_table,
)
from worldstack.errors import WorldstackError
from worldstack.inputs.lifecycle import parse_duration
from worldstack.k8s.objects.common import present

if TYPE_CHECKING:
    from worldstack.operations.status.summary import Status
    from worldstack.planning.plan import Plan

commands = typer.Typer()


@commands.command()
def status(
    stack: Stack,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Show it again every few seconds.")] = False,
    output: FormatOption = Format.TEXT,
    config: ConfigFile = None,
) -> None:
    """Show how the worlds, the helpers and the traffic are doing. Exits 1 on trouble, and says what mends it."""
    plan = plan_of(stack, config, any_tag=True)
    from worldstack.operations.deployed import Deployed
    from worldstack.operations.status.summary import status

    def show() -> bool:
        found = status(Deployed(plan))
        if watch and output is Format.TEXT:
            print("\x1b[H\x1b[2J" * sys.stdout.isatty() + f"{stack} at {datetime.now(UTC):%H:%M:%S} UTC")
        print_json(asdict(found)) if output is Format.JSON else _print_status(found, plan)
        return bool(found.troubles)

    while watch:
        try:
            show()
        except WorldstackError as error:  # The cluster may be what is being mended.
            note(str(error))
        sys.stdout.flush()
        time.sleep(2)
    raise typer.Exit(int(show()))


def _print_status(found: "Status", plan: "Plan") -> None:
    cells = [
        (
            row.name,
            row.state,
            row.image,
            str(row.restarts),
            *(("-", "-") if row.tick is None else (str(row.tick), f"{row.snapshot_age} s ago")),
        )
        for row in (*found.workloads, *found.helpers)
    ]
    print_table([("NAME", "STATE", "IMAGE", "RESTARTS", "TICK", "SAVED"), *cells], widest=72)
    if plan.sources.config.is_dormant:
        print(f"\nThe stack is {'frozen' if plan.sources.config.state == 'frozen' else 'asleep'}, and keeps its data.")
    if traffic := found.traffic:
        print(
            f"\nTraffic: {traffic.requests:,} requests and {traffic.failed:,} failed since the gate started; "
            f"{traffic.held:,} waiting and {traffic.open_streams:,} streams open now"
        )
    if plan.game.has_backups and any(row.tick for row in found.workloads):
        print("Last backup:", "none yet" if found.backup_age is None else f"{found.backup_age:,} s ago")
    for trouble in found.troubles:
        print(f"\n{trouble.subject} {trouble.what}\n{indent(trouble.remedy, '  $ ')}")


@commands.command()
def logs(
    stack: Stack,
    instance: Annotated[
        str, typer.Argument(help="An instance, a pool as 'game-*', a service, or nats, db, otel, gate or migration.")
    ],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing.")] = False,
    previous: Annotated[bool, typer.Option(help="From before the last crash.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, help="How many lines back to start. The default is 200.")] = None,
    since: Annotated[str | None, typer.Option(help="How long ago to start, as in 10m or 2h.")] = None,
    container: Annotated[str | None, typer.Option("--container", "-c", help="Such as an instance's keeper.")] = None,
    config: ConfigFile = None,
) -> None:
    """Print a log, with the pod's secrets hidden. On a terminal, the engine's JSON is made readable."""
    try:
        seconds = int(parse_duration(since).total_seconds()) if since else None
    except ValueError as error:
        raise WorldstackError(f"--since: {error}") from None
    game = deployed(stack, config)
    from worldstack.operations.logs import lines_of, pods_called, readable

    pods, lines = pods_called(game, instance), 200 if tail is None and not since else tail
    query = {"tailLines": lines, "sinceSeconds": seconds, "follow": follow, "previous": previous}
    for name, line in lines_of(game, pods, **query, **present(container=container)):
        sys.stdout.write(f"{name}: " * (len(pods) > 1) + (readable(line) if sys.stdout.isatty() else line))
        sys.stdout.flush()


@commands.command()
def restart(
    stack: Stack,
    instance: Instance = None,
    yes: Yes = False,
    config: ConfigFile = None,
    force: Force = False,
) -> None:
    """Restart instances, or a service: one of each pool first, then the rest in waves."""
    game = deployed(stack, config)
    names = game.select(instance, services=True)
    if force and instance is None:
        raise WorldstackError("--force can lose play. Name the instance, or '*' for all.")
    confirm("\n".join([game.restart_notice(names), *(game.force_notices(names) if force else [])]), yes)
    game.restart(names, note, force)


@commands.command()
def close(stack: Stack, yes: Yes = False, config: ConfigFile = None) -> None:
    """Close the game to players, for maintenance. Its worlds keep running, and deploys leave it closed."""
    game = deployed(stack, config)
    from worldstack.operations.maintenance import set_closed

    confirm(f"Until `worldstack open {stack}`, every new request to stack {stack} gets `unavailable`.", yes)
    set_closed(game, True)


@commands.command("open")
def open_game(stack: Stack, config: ConfigFile = None) -> None:
    """Open a closed game to players."""
    game = deployed(stack, config)
    from worldstack.operations.maintenance import set_closed

    set_closed(game, False)
