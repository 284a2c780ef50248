"""Commands that show a stack, and change nothing in it."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from worldstack.cli.common import Format, FormatOption, Stack, Tag, note, plan_of, print_json, print_table
from worldstack.errors import counted, refuse, warn
from worldstack.history.record import seeded_images
from worldstack.planning.explain import explain as explain_plan
from worldstack.planning.export import export_folder
from worldstack.yaml_text import to_yaml

commands = typer.Typer()


@commands.command()
def render(
    stack: Stack,
    out: Annotated[Path | None, typer.Option(help="Keep a file for each object in this folder, for GitOps.")] = None,
    tag: Tag = None,
) -> None:
    """Print the objects that the stack deploys. Needs neither Pulumi nor a cluster.

    Values that only Pulumi knows appear as <pending:...>. With --out, the Secrets are left for you to supply.
    """
    plan = plan_of(stack, tag)
    if out is None:
        sys.stdout.write(to_yaml(plan.objects))
        return
    count, secrets = export_folder(plan, out)
    note(f"Wrote {counted(count, 'object')} to {out}.")
    if secrets:
        note("\n  ".join([f"Supply these Secrets in namespace {plan.namespace}:", *secrets]))


@commands.command()
def explain(stack: Stack, output: FormatOption = Format.TEXT) -> None:
    """Show each setting, its value, and where that came from."""
    settings = explain_plan(plan_of(stack))
    if output is Format.JSON:
        print_json(list(map(asdict, settings)))
        return
    rows = [(each.name, json.dumps(each.value, ensure_ascii=False), each.source) for each in settings]
    print_table([("SETTING", "VALUE", "FROM"), *rows])


@commands.command()
def diff(
    stack: Stack,
    only: Annotated[str | None, typer.Argument(metavar="[KIND/NAME]", help="One object. `*` matches anything.")] = None,
    drift: Annotated[
        bool, typer.Option("--hash-diff", "--drift", help="Compare the declared fields locally, without a dry run.")
    ] = False,
    primary: Annotated[
        bool, typer.Option("--primary", "-p", help="Drift in each workload's main container only.")
    ] = False,
    tag: Tag = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Compare the live objects with what the API server would admit.

    Exits 0 in silence if they are the same, 1 if they differ, and 2 if they could not be compared.
    """
    plan = plan_of(stack, tag)
    from worldstack.cluster.client import Cluster
    from worldstack.cluster.diff import compare

    if tag and (seeded := seeded_images(plan)):
        warn(f"The tag has no effect on {', '.join(seeded)} once deployed: a seeded image is another writer's.")
    found = compare(Cluster(plan.sources.tier.context), plan, only, drift=drift, primary=primary)
    if output is Format.JSON:
        print_json([{"object": each.key, "action": each.action, "diff": each.text} for each in found.differences])
    else:
        sys.stdout.writelines(each.text for each in found.differences)
    refuse(f"Stack {stack}", found.problems)
    raise typer.Exit(1 if found.differences else 0)
