"""How an environment is named, and which moves each of its states allows."""

import re
from typing import Literal

from worldstack.errors import WorldstackError
from worldstack.names import digest

State = Literal["ephemeral", "promotion-pending", "standing", "frozen"]
Move = Literal["up", "extend", "sleep", "wake", "freeze", "thaw", "promote", "down"]

_ALLOWED: dict[State, tuple[Move, ...]] = {
    "ephemeral": ("up", "extend", "sleep", "wake", "freeze", "promote", "down"),
    "promotion-pending": ("up", "sleep", "wake", "freeze", "promote", "down"),
    "frozen": ("thaw",),
    "standing": (),
}


def slug(branch: str | None = None, pr: int | None = None) -> str:
    """Stable and distinct. A pull request goes by its number, since two forks may both have a branch `main`."""
    if pr is not None and 0 < pr < 10**9:
        return f"pr-{pr}"
    if pr is not None or not branch:
        raise WorldstackError("Name the environment by a pull request's number, --pr, or by --branch.")
    words = re.findall("[a-z0-9]+", re.sub("[^a-z0-9]+", "-", branch.lower())[:20])
    return "-".join(["br", *words, digest(branch)])


def is_environment(stack: str) -> bool:
    return bool(re.fullmatch(r"pr-\d+|br-([a-z0-9]+-)*[0-9a-f]{8}", stack))


def require_allowed(move: Move, stack: str, state: State | None) -> None:
    """An environment that was never deployed has no state, and allows every move."""
    if state and move not in _ALLOWED[state]:
        allowed = ", ".join(_ALLOWED[state]) or "nothing"
        raise WorldstackError(f"Environment {stack} is {state}, which allows {allowed}, not {move}.")
