"""A stack's releases."""

from datetime import datetime

from pydantic import BaseModel

from worldstack.automation.estate import read_history
from worldstack.history.descriptions import release_changes
from worldstack.history.releases import Release
from worldstack.inputs.project import Project


class ListedRelease(BaseModel):
    number: int
    time: datetime | None
    who: str | None
    commit: str | None
    outcome: str
    """`deployed` or `failed`."""
    returns_to: int | None
    was_rolled_back: bool
    images: dict[str, str]
    tag: str | None
    changes: list[str]
    """What differs from the last release that succeeded before it."""


def list_releases(project: Project, stack: str) -> list[ListedRelease]:
    """Oldest first."""
    listed = []
    last_good: Release | None = None
    for release in read_history(project, stack).releases:
        entry = ListedRelease(
            number=release.number,
            time=release.time,
            who=release.who,
            commit=release.commit,
            outcome=release.outcome,
            returns_to=release.returns_to,
            was_rolled_back=release.was_rolled_back,
            images=release.images,
            tag=release.tag,
            changes=release_changes(last_good, release),
        )
        listed.append(entry)
        if release.outcome == "deployed":
            last_good = release
    return listed
