"""A preview, for a terminal or for a pull request's comment."""

import re
from collections.abc import Iterable, Iterator
from textwrap import indent
from typing import TYPE_CHECKING

import typer

from worldstack.errors import counted
from worldstack.history.changes import Change
from worldstack.history.previews import Preview

if TYPE_CHECKING:
    from worldstack.history.requests import Requests, RequestsChange

COMMENT_LIMIT = 65536

_COLOURS = {"+": "green", "-": "red", "!": "yellow", "~": "cyan", "?": "magenta"}
_SIGN_AND_VERB = {
    "start": ("+", "start"),
    "create": ("+", "be created"),
    "stop": ("-", "stop, keeping its data"),
    "remove": ("-", "stop for good"),
    "delete": ("-", "be deleted"),
    "restart": ("!", "restart"),
    "replace": ("!", "be replaced"),
    "run": ("!", "run"),
    "update": ("~", "be updated"),
}
_COSTS_OF_NATS = {
    "stalled": (
        "Until a world has reconnected, each save holds its tick up for 2 s, and each command to another shard for up "
        "to 10 s. Those commands can be lost."
    ),
    "reconnecting": "Its servers restart one by one. A world's tick waits for a second or so while it finds another.",
}


def as_text(preview: Preview) -> str:
    """In colours, which `typer.echo` drops unless it writes to a terminal."""
    head = typer.style(f"Stack {preview.stack}: {_headline(preview)}", bold=True)
    return "\n".join([head, *(typer.style(line, fg=_COLOURS[line[0]]) for line in _lines(preview))]) + "\n"


def as_markdown(preview: Preview) -> str:
    """The first line lets a workflow find its comment. What users wrote is inside a fence that it cannot close."""
    head = f"<!-- worldstack:{preview.stack} -->\n**`{preview.stack}`: {_headline(preview)}**\n"
    body = "\n".join(_lines(preview))
    room = COMMENT_LIMIT - len(head) - 200
    if len(body.encode()) > room:
        body = body.encode()[:room].decode(errors="ignore") + "\n... and more: see `worldstack preview`."
    body = re.sub("`(?=``)", "` ", body)[: COMMENT_LIMIT - len(head) - 20]
    return f"{head}\n```diff\n{body}\n```\n" if body else head


def _headline(preview: Preview) -> str:
    if preview.refusals:
        return "this would be refused"
    shards = [each for each in preview.changes if each.what == "shard"]
    disconnected = _count(each for each in shards if each.players == "failing" or _stops_players(each))
    held = _count(each for each in shards if each.players == "held")
    handed_over = _count(each for each in shards if each.players == "unnoticed")
    removed = _count(each for each in shards if each.effect == "remove")
    stalls = any(each.players == "stalled" for each in preview.changes)
    urls_go = any(each.urls == "removed" for each in preview.changes)

    parts = []
    if preview.gone:
        parts.append(f"{counted(len(preview.gone), 'object')} gone from the cluster would be made again")
    if preview.loses_data:
        parts.append("data would be lost")
    if any(each.what == "migration" for each in preview.changes):
        parts.append("a migration would run")
    if disconnected:
        parts.append(f"the players of {counted(disconnected, 'instance')} would be disconnected")
    if held:
        parts.append(f"the players of {counted(held, 'instance')} would wait some seconds for a new pod")
    if handed_over:
        parts.append(
            f"{counted(handed_over, 'instance')} would be handed over, with a short pause and streams reopened"
        )
    if stalls:
        parts.append("NATS would restart, which stalls each world that saves or sends a command meanwhile")
    if removed:
        parts.append(f"the URLs of {counted(removed, 'instance')} would go")
    elif urls_go:
        parts.append("URLs would go")
    if preview.moves_urls and not urls_go:
        parts.append("URLs would change")
    if preview.changes and not (disconnected or held or handed_over or preview.moves_urls or preview.loses_data):
        parts.append("no player would be disconnected")
    if not preview.trips("change"):
        parts.append("no changes")
    if preview.unchecked:
        parts.append("not everything could be checked")
    return "; ".join(parts)


def _stops_players(change: Change) -> bool:
    return change.effect == "stop" and change.players != "asleep"


def _count(changes: Iterable[Change]) -> int:
    return sum(len(change.names) for change in changes)


def _lines(preview: Preview) -> Iterator[str]:
    """The gravest first, so that a comment which is cut short still has them."""
    notes = (
        ("- Refused: ", preview.refusals),
        ("- Loss: ", preview.losses),
        ("? ", preview.unchecked),
        ("? Warning: ", preview.warnings),
        ("+ ", preview.rehearsals),
    )
    for prefix, messages in notes:
        yield from (prefix + indent(message, "  ").lstrip() for message in messages)
    if preview.requests:
        yield from _requests_lines(preview.requests)
    yield from map(_line, preview.changes)


def _requests_lines(change: "RequestsChange") -> Iterator[str]:
    if (change.before, change.after) == (change.before_asleep, change.after_asleep):
        yield f"~ The stack asks for {_compared(change.before, change.after)}"
        return
    yield f"~ With every instance awake, the stack asks for {_compared(change.before, change.after)}"
    yield f"~ With all asleep that may be, it asks for {_compared(change.before_asleep, change.after_asleep)}"


def _compared(before: "Requests", after: "Requests") -> str:
    figures = (
        (before.millicores / 1000, after.millicores / 1000, "CPUs"),
        (before.memory / 2**20, after.memory / 2**20, "MiB of memory"),
        (before.storage / 2**30, after.storage / 2**30, "GiB of storage"),
    )
    parts = []
    for old, new, unit in figures:
        difference = f" ({round(new - old, 3):+,.10g})" if new != old else ""
        parts.append(f"{round(new, 3):,.10g} {unit}{difference}")
    return ", ".join(parts)


def _line(change: Change) -> str:
    names = ", ".join(change.names) if len(change.names) <= 4 else f"{change.names[0]} and {len(change.names) - 1} more"
    sign, verb = _SIGN_AND_VERB[change.effect]
    if change.players == "asleep" and change.effect == "restart":
        sign = "~"
        verb = "sleep on, and wake with this"
    line = f"{sign} {change.what} {names} will {verb}"
    if change.reasons:
        line += f": {'; '.join(change.reasons)}"
    if change.players in _COSTS_OF_NATS:
        line += f"\n  {_COSTS_OF_NATS[change.players]}"
    return line
