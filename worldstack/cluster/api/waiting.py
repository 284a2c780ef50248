"""Waiting for something in a cluster."""

import math
import time
from collections.abc import Iterator

SETTLE_SECONDS = 30
"""How long to try for two requests about one object with no other writer's change between them."""


def polling(timeout: float = math.inf) -> Iterator[float]:
    """The seconds waited so far, once for each look. After a last look at `timeout` it ends, for a loop's `else`."""
    began = time.monotonic()
    while (waited := time.monotonic() - began) < timeout:
        yield waited
        # What has taken long is asked after less often, and so is a cluster that is slow to answer.
        time.sleep(max(min(0.2 + waited / 4, 1), time.monotonic() - began - waited))
    yield waited
