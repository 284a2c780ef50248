"""A world's metrics, from its keeper's status and from the store."""

import time

from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.status import KeeperStatus
from worldstack.keeper.reporting.metrics import Sample, StoredMetrics


def samples_of(found: KeeperStatus, repository: CheckpointRepository, stored: StoredMetrics) -> list[Sample]:
    values = {
        "world_open": found.is_playing,
        "woke_timestamp_seconds": found.woke_at,
        "handover_failed": found.has_given_back,
        "handover_stuck": found.is_asked_for and found.is_stuck,
        "wipes_healed_total": repository.wipes_healed,
        "wipe_healed_timestamp_seconds": repository.healed_at,
        "crashes_total": found.crashes,
        "world_crashed": bool(found.crash_trouble),
        "world_slow": bool(found.tick_trouble),
        "saves_failing": bool(found.save_trouble),
        **stored.values(),
    }
    if found.is_playing:
        # The store has just been read, and the keeper reads it only every few seconds.
        since_save = time.time() - values.get("snapshot_timestamp_seconds", 0)
        values["unsaved_seconds"] = max(0, min(found.unsaved_seconds, since_save))
    if found.tick_rate or found.is_stalled:
        values["tick_rate"] = found.tick_rate
    if found.wanted_tick_rate:
        values["wanted_tick_rate"] = found.wanted_tick_rate
    if found.save_ticks:
        values["save_ticks"] = found.save_ticks
    if found.players >= 0:
        values["players"] = found.players
    return [(name, found.instance, value) for name, value in values.items()]
