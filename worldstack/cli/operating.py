"""Commands for whoever is on call."""

import sys
from dataclasses import asdict
from textwrap import indent
from typing import Annotated

import typer

from worldstack.cli.common import (
    Format,
    FormatOption,
    Instance,
    Stack,
    Yes,
    confirm,
    deployed,
    note,
    print_json,
    print_table,
)
from worldstack.errors import WorldstackError

commands = typer.Typer()


@commands.command()
def status(stack: Stack, output: FormatOption = Format.TEXT) -> None:
    """Show how each instance and service is doing. Exits 1 if any is in trouble."""
    game = deployed(stack)
    from worldstack.operations.status import status

    rows, troubles = status(game)
    if output is Format.JSON:
        print_json({"workloads": list(map(asdict, rows)), "troubles": list(map(asdict, troubles))})
    else:
        cells = [
            (
                row.name,
                row.state,
                row.image,
                str(row.restarts),
                *(("-", "-") if row.tick is None else (str(row.tick), f"{row.snapshot_age} s ago")),
            )
            for row in rows
        ]
        print_table([("NAME", "STATE", "IMAGE", "RESTARTS", "TICK", "SAVED"), *cells])
        for trouble in troubles:
            print(f"\n{trouble.subject} {trouble.what}\n{indent(trouble.remedy, '  $ ')}")
    raise typer.Exit(1 if troubles else 0)


@commands.command()
def logs(
    stack: Stack,
    instance: Annotated[str, typer.Argument(help="An instance or a service.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing.")] = False,
    previous: Annotated[bool, typer.Option(help="From before the last crash.")] = False,
    tail: Annotated[int, typer.Option(min=0, help="How many lines back to start.")] = 200,
) -> None:
    """Print a log, with the secrets that the pod was given hidden."""
    game = deployed(stack)
    from worldstack.cluster.pods import current, log_lines

    found = game.pods()
    pods = [pod for name in game.select(instance, services=True) for pod in current(found[name])]
    if not pods:
        raise WorldstackError(f"{instance} has no pod. `worldstack status {stack}` says why.")
    if follow and len(pods) > 1:
        raise WorldstackError(f"{instance} has {len(pods)} pods, and --follow takes one.")
    for pod in pods:
        for line in log_lines(game.cluster, pod, tailLines=tail, follow=follow, previous=previous):
            sys.stdout.write(f"{pod['metadata']['name']}: {line}" if len(pods) > 1 else line)
            sys.stdout.flush()


@commands.command()
def restart(stack: Stack, instance: Instance = None, yes: Yes = False) -> None:
    """Restart instances, or a service: one of each pool first, then the rest in waves."""
    game = deployed(stack)
    names = game.select(instance, services=True)
    confirm(game.restart_notice(names), yes)
    game.restart(names, note)


@commands.command()
def close(stack: Stack, yes: Yes = False) -> None:
    """Close the game to players, for maintenance. Its worlds keep running, and deploys leave it closed."""
    game = deployed(stack)
    from worldstack.operations.maintenance import set_closed

    confirm(f"Until `worldstack open {stack}`, every new request to stack {stack} gets `unavailable`.", yes)
    set_closed(game, True)


@commands.command("open")
def open_game(stack: Stack) -> None:
    """Open a closed game to players."""
    game = deployed(stack)
    from worldstack.operations.maintenance import set_closed

    set_closed(game, False)


@commands.command()
def rollback(
    stack: Stack,
    with_snapshots: Annotated[
        bool, typer.Option("--with-snapshots", help="Also put each world back as it was before that deploy.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Go back to the images that were deployed before.

    It edits the stack config and deploys that. Commit the change, or the next deploy will undo it.
    """
    game = deployed(stack)
    from worldstack.automation import rollback
    from worldstack.automation.pulumi import engine
    from worldstack.operations.checkpoints import listed
    from worldstack.operations.keepers import open_keepers
    from worldstack.operations.restoring import replace_worlds

    project = game.plan.sources.project
    pulumi_stack = engine.open_stack(project, stack)
    steps = rollback.plan_rollback(pulumi_stack, game)
    lines = [f"{name}: {now} -> {then}" for name, (now, then) in steps.images.items()]
    lines = lines or ["Only the stack config changes."]
    if not with_snapshots:
        rollback.warn_of_other_formats(game, steps)
        confirm("\n".join(lines), yes)
        return rollback.roll_back(project, pulumi_stack, steps, note)
    with open_keepers(game) as keepers:
        checkpoints = list(rollback.checkpoints_before(game, listed(keepers.report()), steps))
        lines += (
            f"{each.instance}: world back to tick {each.tick}, of {each.time:%Y-%m-%d %H:%M:%S} UTC"
            for each in checkpoints
        )
        confirm("\n".join(lines), yes)
        numbers = {each.instance: each.number for each in checkpoints}
        return replace_worlds(
            keepers,
            list(numbers),
            lambda name: keepers.request(name, number=numbers[name], for_image=steps.images[name][1]),
            note,
            lambda: rollback.roll_back(project, pulumi_stack, steps, note),
        )
