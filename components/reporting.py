"""Our refusals and warnings, as Pulumi shows them."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import ParamSpec, TypeVar

import pulumi
from pydantic import ValidationError

from worldstack.automation.pulumi.runtime import Findings, findings_requested
from worldstack.errors import UncheckedWarning, WorldstackError, WorldstackWarning, warnings_to

P = ParamSpec("P")
R = TypeVar("R")

# Not the loop's own: Pulumi fills those with registrations, which wait for our hooks.
_threads = ThreadPoolExecutor(32)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Pulumi prints a RunError without a traceback."""
    try:
        yield
    except (WorldstackError, ValidationError) as error:
        raise pulumi.RunError(str(WorldstackError(str(error)))) from None


async def in_thread(work: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Wait for the cluster without holding up the rest of the program."""
    with plain_errors():
        return await asyncio.get_running_loop().run_in_executor(_threads, partial(work, *args, **kwargs))


@contextmanager
def reporting() -> Iterator[Findings | None]:
    """Send warnings to Pulumi's log, or as data to a preview that asks. Gives that data, for more to be added."""
    loop = asyncio.get_running_loop()

    def on_warning(warning: WorldstackWarning) -> None:
        if findings:
            (findings.unchecked if isinstance(warning, UncheckedWarning) else findings.warnings).append(str(warning))
        else:
            loop.call_soon_threadsafe(pulumi.log.warn, str(warning))

    with findings_requested() as findings, warnings_to(on_warning):
        yield findings


def progress() -> Callable[[str], object]:
    """Pulumi's log, for work in another thread."""
    loop = asyncio.get_running_loop()
    return lambda message: loop.call_soon_threadsafe(partial(pulumi.log.info, message))
