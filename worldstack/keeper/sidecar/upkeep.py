"""Chores of the pod that has the lease. None of them has a say in who runs the world."""

import time
import traceback
from collections.abc import Callable

from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.status import KeeperStatus
from worldstack.keeper.sidecar.bucket import BucketWatch

_ROUND_SECONDS = 5
"""The engine gives a save 2 s, so one that has not grown for this long has failed."""


def run_upkeep(repository: CheckpointRepository, bucket: BucketWatch, status: Callable[[], KeeperStatus]) -> None:
    """For JetStream alone. Never returns."""
    suspects: set[tuple[str, int]] = set()
    while True:
        time.sleep(_ROUND_SECONDS)
        try:
            bucket.look()
            if status().is_playing:
                suspects = repository.remove_failed_saves(suspects)
        except KeeperError:
            continue  # The machine tells of a store that is away, and the next round tries again.
        except Exception:  # noqa: BLE001 The next round may do better.
            traceback.print_exc()
