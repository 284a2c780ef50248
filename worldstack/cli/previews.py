"""A preview, for a terminal or for a pull request's comment."""

import re
from collections.abc import Iterator
from textwrap import indent

import typer

from worldstack.errors import counted
from worldstack.history.changes import URLS_GO, Change, Preview

COMMENT_LIMIT = 65536

_SIGNS = {
    "start": "+",
    "create": "+",
    "stop": "-",
    "remove": "-",
    "delete": "-",
    "restart": "!",
    "replace": "!",
    "update": "~",
    "run": "!",
}
_COLOURS = {"+": "green", "-": "red", "!": "yellow", "~": "cyan", "?": "magenta"}
_VERBS = {"stop": "stop, keeping its data", "remove": "stop for good"}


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
    restarts, held, unnoticed = (
        sum(len(each.names) for each in shards if (each.players or each.effect) in ways)
        for ways in (("failing", "stop"), ("held",), ("unnoticed",))
    )
    removed = sum(len(each.names) for each in shards if each.effect == "remove")
    parts = {
        f"{counted(len(preview.gone), 'object')} gone from the cluster would be made again": preview.gone,
        "data would be lost": preview.loses_data,
        "a migration would run": any(each.what == "migration" for each in preview.changes),
        f"the players of {counted(restarts, 'instance')} would be disconnected": restarts,
        f"the players of {counted(held, 'instance')} would wait some seconds for a new pod": held,
        f"{counted(unnoticed, 'instance')} would be handed over, with a short pause and streams reopened": unnoticed,
        f"the URLs of {counted(removed, 'instance')} would go": removed,
        "URLs would go": not removed and any(URLS_GO in each.reasons for each in preview.changes),
        "URLs would change": preview.moves_urls and not any(URLS_GO in each.reasons for each in preview.changes),
        "no player would be disconnected": preview.changes
        and not (restarts or held or unnoticed or preview.moves_urls or preview.loses_data),
        "no changes": not preview.trips("change"),
        "not everything could be checked": preview.unchecked,
    }
    return "; ".join(filter(parts.get, parts))


def _lines(preview: Preview) -> Iterator[str]:
    """The gravest first, so that a comment which is cut short still has them."""
    notes = (
        ("- Refused: ", preview.refusals),
        ("- Loss: ", preview.losses),
        ("? ", preview.unchecked),
        ("? Warning: ", preview.warnings),
    )
    for prefix, messages in notes:
        yield from (prefix + indent(message, "  ").lstrip() for message in messages)
    yield from map(_line, preview.changes)


def _line(change: Change) -> str:
    names = ", ".join(change.names) if len(change.names) <= 4 else f"{change.names[0]} and {len(change.names) - 1} more"
    verb = change.effect if change.effect in ("start", "restart", "stop", "remove", "run") else f"be {change.effect}d"
    line = f"{_SIGNS[change.effect]} {change.what} {names} will {_VERBS.get(verb, verb)}"
    return f"{line}: {'; '.join(change.reasons)}" if change.reasons else line
