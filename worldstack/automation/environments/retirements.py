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

_PREFIX, _KEPT, _TAG_LENGTH = "retired:", 200, 256


class Retirement(NamedTuple):
    time: str
    stack: str
    reason: str
    owner: str
    branch: str


def note_retirement(project: Project, stack: str, last: Record | None, reason: str) -> None:
    """One job at a time: some backends rewrite all tags to set one."""
    texts = [reason, (last and last.owner) or "", (last and last.config.get("branch")) or ""]
    while len(value := json.dumps([f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", stack, *texts])) > _TAG_LENGTH:
        texts = [each[:-1] if each is max(texts, key=len) else each for each in texts]
    with pulumi_errors():
        (estate := estate_stack(project)).set_tag(_PREFIX + digest(stack), value)
        for each in _parsed(estate.list_tags())[:-_KEPT]:
            estate.remove_tag(_PREFIX + digest(each.stack))


def retirements(project: Project) -> list[Retirement]:
    with pulumi_errors():
        return _parsed(estate_stack(project).list_tags())


def _parsed(tags: Mapping[str, str]) -> list[Retirement]:
    return sorted(Retirement(*json.loads(value)) for name, value in tags.items() if name.startswith(_PREFIX))
