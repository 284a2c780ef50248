"""How worldstack refuses and warns. Every message passes through `redact`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from worldstack.redaction import redact


class WorldstackError(Exception):
    """A refusal that a person can act on. It is shown without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class WorldstackWarning(UserWarning):
    """Something that is probably a mistake, but stops nothing."""


class UncheckedWarning(WorldstackWarning):
    """A check that could not be made."""


_listeners: list[Callable[[WorldstackWarning], object]] = []


def warn(message: str, kind: type[WorldstackWarning] = WorldstackWarning) -> None:
    warning = kind(redact(message))
    _listeners[-1](warning) if _listeners else warnings.warn(warning, stacklevel=2)


def could_not_check(what: str) -> None:
    warn(f"Could not check {what}", UncheckedWarning)


@contextmanager
def warnings_to(listener: Callable[[WorldstackWarning], object]) -> Iterator[None]:
    """In place of Python's warnings, which a filter or PYTHONWARNINGS could drop."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def refuse(subject: object, problems: Sequence[str]) -> None:
    """Raise one error that lists all of `problems`, if there are any."""
    if problems:
        lines = ("  " + problem.replace("\n", "\n    ") for problem in problems)
        raise WorldstackError("\n".join([f"{subject}: {counted(len(problems), 'problem')}", *lines]))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
