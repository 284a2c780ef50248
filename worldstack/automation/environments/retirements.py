"""When and why environments were removed. Their own stacks have gone, so that is in tags of the estate's stack."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from worldstack.automation.pulumi.events import pulumi_errors
from worldstack.automation.pulumi.outputs import estate_stack
from worldstack.history.record import Record
from worldstack.inputs.project import Project
from worldstack.names import digest

_PREFIX = "retired:"
_KEPT = 200
_MAX_TAG_LENGTH = 256


class Retirement(NamedTuple):
    time: str
    stack: str
    reason: str
    owner: str
    branch: str


def note_retirement(project: Project, stack: str, last: Record | None, reason: str) -> None:
    """Call this from one job at a time: some backends rewrite all tags to set one."""
    texts = [reason, "", ""]
    if last:
        texts = [reason, last.owner or "", last.config.get("branch") or ""]
    with pulumi_errors():
        estate = estate_stack(project)
        estate.set_tag(_PREFIX + digest(stack), _tag_value(stack, texts))
        for each in _parsed(estate.list_tags())[:-_KEPT]:
            estate.remove_tag(_PREFIX + digest(each.stack))


def _tag_value(stack: str, texts: list[str]) -> str:
    """The longest of the texts is cut until the whole fits."""
    time = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    while True:
        value = json.dumps([time, stack, *texts])
        if len(value) <= _MAX_TAG_LENGTH:
            return value
        longest = texts.index(max(texts, key=len))
        texts[longest] = texts[longest][:-1]


def retirements(project: Project) -> list[Retirement]:
    with pulumi_errors():
        return _parsed(estate_stack(project).list_tags())


def _parsed(tags: Mapping[str, str]) -> list[Retirement]:
    return sorted(Retirement(*json.loads(value)) for name, value in tags.items() if name.startswith(_PREFIX))
