"""Our refusals and warnings, as Pulumi shows them."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import ParamSpec, TypeVar

import pulumi
from pydantic import ValidationError

from worldstack.errors import WorldstackError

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
