"""The arguments and printing that commands share."""

import json
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from worldstack.config.plan import Plan, plan
from worldstack.config.project import Project
from worldstack.config.sources import load_sources
from worldstack.errors import WorldstackError


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def project() -> Project:
    return Project.find(Path.cwd())


def _stack_names() -> list[str]:
    try:
        return project().stack_names
    except WorldstackError:
        return []


Stack = Annotated[
    str, typer.Argument(help="As in stacks/Pulumi.STACK.yaml.", autocompletion=_stack_names, metavar="STACK")
]
Tag = Annotated[str | None, typer.Option(help="An image tag to try in place of the stack's.")]
FormatOption = Annotated[Format, typer.Option("--format")]


def plan_of(stack: str, tag: str | None = None) -> Plan:
    return plan(load_sources(project(), stack, {"tag": tag} if tag else None))


def note(message: str) -> None:
    """Progress, warnings and errors go to stderr, so that stdout is only the result."""
    print(message, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(rows: Sequence[Sequence[str]], widest: int = 60) -> None:
    widths = [min(max(map(len, column)), widest) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
