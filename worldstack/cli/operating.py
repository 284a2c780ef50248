"""Commands for whoever is on call."""

import sys
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from worldstack.cli.common import (
    ConfigFile,
    Force,
    Format,
    FormatOption,
    Instance,
    Stack,
    Yes,
    live_stack,
    note,
)
from worldstack.cli.statuses import print_status
from worldstack.errors import WorldstackError
from worldstack.options.durations import parse_duration

if TYPE_CHECKING:
    from worldstack.operations.live_stack import LiveStack

commands = typer.Typer()

_GameCommand = Annotated[str, typer.Argument(help="The command's name, as clients send it.")]

_REFRESH_SECONDS = 2
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


@commands.command()
def status(
    stack: Stack,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Show it again every few seconds.")] = False,
    output: FormatOption = Format.TEXT,
    config: ConfigFile = None,
) -> None:
    """Show how the worlds, the helpers and the traffic are doing. Exits 1 on trouble, and says what mends it."""
    live = live_stack(stack, config)
    if watch:
        _keep_showing_status(live, stack, output)
    found = live.status()
    print_status(found, live.plan, output)
    if found.troubles:
        raise typer.Exit(1)


@commands.command()
def logs(
    stack: Stack,
    instance: Annotated[
        str,
        typer.Argument(
            help="An instance, a pool as 'game-*', a service, or nats, db, otel, gate, migration or rehearsal."
        ),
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
        age = parse_duration(since) if since else None
    except ValueError as error:
        raise WorldstackError(f"--since: {error}") from None
    live = live_stack(stack, config)
    from worldstack.operations.logs import readable

    for line in live.logs(instance, follow=follow, previous=previous, tail=tail, since=age, container=container):
        prefix = f"{line.source}: " if line.source else ""
        text = readable(line.text) if sys.stdout.isatty() else line.text
        print(prefix + text, end="", flush=True)


@commands.command()
def restart(
    stack: Stack,
    instance: Instance = None,
    yes: Yes = False,
    config: ConfigFile = None,
    force: Force = False,
) -> None:
    """Restart instances, or a service: one of each pool first, then the rest in waves."""
    live_stack(stack, config, yes).restart(instance, force=force)


@commands.command()
def close(stack: Stack, yes: Yes = False, config: ConfigFile = None) -> None:
    """Close the game to players, for maintenance. Its worlds keep running, and deploys leave it closed."""
    live_stack(stack, config, yes).close()


@commands.command("open")
def open_game(stack: Stack, config: ConfigFile = None) -> None:
    """Open a closed game to players."""
    live_stack(stack, config).open()


@commands.command()
def block(
    stack: Stack, command: _GameCommand, instance: Instance = None, yes: Yes = False, config: ConfigFile = None
) -> None:
    """Refuse one of the game's commands at the gate. Nothing restarts, and deploys leave it blocked."""
    live_stack(stack, config, yes).block(command, instance)


@commands.command()
def unblock(stack: Stack, command: _GameCommand, instance: Instance = None, config: ConfigFile = None) -> None:
    """Let a blocked command through again."""
    live_stack(stack, config).unblock(command, instance)


@commands.command()
def rebind(stack: Stack, yes: Yes = False, config: ConfigFile = None) -> None:
    """Give each volume claim that has gone its old volume, if the cluster has retained that. Then run `up`."""
    live_stack(stack, config, yes).rebind()


def _keep_showing_status(live: "LiveStack", stack: str, output: Format) -> NoReturn:
    while True:
        try:
            found = live.status()
        except WorldstackError as error:
            note(str(error))  # The cluster may be what is being mended, so the watch goes on.
        else:
            if output is Format.TEXT:
                clear = _CLEAR_SCREEN if sys.stdout.isatty() else ""
                print(f"{clear}{stack} at {datetime.now(UTC):%H:%M:%S} UTC")
            print_status(found, live.plan, output)
        sys.stdout.flush()
        time.sleep(_REFRESH_SECONDS)
