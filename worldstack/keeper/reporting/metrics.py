"""Prometheus metrics: their meanings, their text, and those of one world."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from worldstack.keeper.backup import outcomes
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.backups import GAME
from worldstack.keeper.formats.journal import DamagedJournalError, KeeperError
from worldstack.keeper.formats.paths import METRICS_PORT
from worldstack.keeper.reporting.server import Answers, serve

MEANINGS = {
    "world_open": "1 if this pod's engine runs the world",
    "world_asleep": "1 while the world sleeps. The gate gives it, since the world has no pod",
    "woke_timestamp_seconds": "When the world last got a pod after having none",
    "tick": "The tick of the last save",
    "snapshot_timestamp_seconds": "When the world was last saved",
    "world_bytes": "The size of the last save",
    "tick_rate": "Ticks a second, over the last 15 s or more",
    "wanted_tick_rate": "The tick rate that the world should have",
    "players": "The world's open event streams",
    "save_ticks": "Ticks between saves, as measured",
    "unsaved_seconds": "The most play that a crash would lose now",
    "crashes_total": "Crashes of the engine in this pod",
    "world_crashed": "1 for five minutes after a crash",
    "world_slow": "1 while the world is stalled, or has lost much of its tick rate",
    "saves_failing": "1 while the world's saves fail",
    "store_up": "1 if the keeper's last read of the store went well",
    "wipes_healed_total": "Wiped snapshots that this keeper has put back",
    "wipe_healed_timestamp_seconds": "When it last did",
    "handover_failed": "1 if this pod was given the world, and had to give it back",
    "handover_stuck": "1 if another pod wants the world, and this one cannot safely hand it over",
    "lost_play_timestamp_seconds": "When play was last marked as lost, or 0",
    "lost_play_seconds": "The most play that was lost then",
    "backup_timestamp_seconds": "When a backup of the worlds last went well, or 0",
    "backup_age_seconds": "Seconds since then, or since one was first expected",
    "drill_timestamp_seconds": "When a drill last went well, or 0",
    "drill_age_seconds": "Seconds since then, or since backups began",
    "handovers_total": "Times that this gate has held a world, and found it on another pod",
    "handover_pause_seconds_total": "For how long it held them",
    "shard_commands_waiting": "Commands from other shards that this gate keeps for the world",
    "shard_commands_delivered_total": "Those that it has kept, and then delivered",
    "shard_commands_dropped_total": "Those that it has dropped, or that the world may have missed",
    "gate_requests_total": "Requests that reached this gate",
    "gate_failed_requests_total": "Those answered with a 5xx status, by the gate or by a shard",
    "gate_held_requests": "Requests that are waiting for their world",
    "gate_held_requests_total": "Requests that have had to wait",
    "gate_limited_requests_total": "Requests that were refused as too many or too large",
    "gate_blocked_requests_total": "Commands that were refused as blocked",
    "gate_open_streams": "Event streams that are open",
    "gate_closed": "1 while the game is closed for maintenance",
}
Sample = tuple[str, str, float]
"""A name of MEANINGS, the world that it is of if any, and the value."""
_STORE_SECONDS = 3


def serve_metrics(variables: Mapping[str, str], samples: Callable[[], Iterable[Sample]], more: Answers) -> None:
    """A port that another container has taken must not keep a world from starting."""
    game = f"{variables['POD_NAMESPACE']}/{variables['CARDINAL_PROJECT']}"
    answers = {b"/metrics": lambda: as_text(game, samples()), **more}
    with suppress(OSError):
        serve("::" if ":" in variables["POD_IP"] else "", METRICS_PORT, answers)


def as_text(game: str, samples: Iterable[Sample]) -> Iterator[str]:
    last = ""
    for name, world, value in sorted(samples):
        if name != last:
            kind = "counter" if name.endswith("_total") else "gauge"
            yield f"# HELP worldstack_{name} {MEANINGS[name]}\n# TYPE worldstack_{name} {kind}\n"
            last = name
        labels = f'game="{game}",world="{world}"' if world else f'game="{game}"'
        yield f"worldstack_{name}{{{labels}}} {float(value)}\n"


class StoredMetrics:
    """What the store says of a world. While it is away, what it last said grows old, as the alerts need."""

    def __init__(self, repository: CheckpointRepository, has_backups: bool) -> None:
        self._repository = repository
        self._has_backups = has_backups
        self._began = int(time.time())
        self._known: dict[str, float] = {"store_up": 0}
        self._outcomes: dict[str, outcomes.Outcome] = {}
        self._reading = threading.Thread()
        self._lock = threading.Lock()

    def values(self) -> dict[str, float]:
        with self._lock:
            if not self._reading.is_alive():
                self._reading = threading.Thread(target=self._read, daemon=True)
                self._reading.start()
        self._reading.join(_STORE_SECONDS)
        found = dict(self._known)
        if self._reading.is_alive():
            found["store_up"] = 0
        for name, outcome in self._outcomes.items():
            found[f"{name}_timestamp_seconds"] = outcome.succeeded
            found[f"{name}_age_seconds"] = outcome.age
        return found

    def _read(self) -> None:
        known = dict(self._known)
        try:
            known |= self._last_loss()
            known |= self._last_save()
            if self._has_backups:
                self._read_outcomes()
            known["store_up"] = 1
        except KeeperError:
            known["store_up"] = 0
        self._known = known

    def _last_loss(self) -> dict[str, float]:
        try:
            loss = self._repository.load().last_loss
        except DamagedJournalError:  # The store is there all the same, and the CronJob pages.
            return {}
        return {
            "lost_play_timestamp_seconds": loss.time if loss else 0,
            "lost_play_seconds": loss.lost_seconds if loss else 0,
        }

    def _last_save(self) -> dict[str, float]:
        saved = self._repository.store.stat(self._repository.snapshot_key())
        if not saved.time:
            return {}
        return {"tick": saved.tick, "snapshot_timestamp_seconds": saved.time, "world_bytes": saved.size}

    def _read_outcomes(self) -> None:
        store = self._repository.store
        backup = outcomes.read(store, GAME) or outcomes.Outcome(self._began)
        drill = outcomes.read(store, outcomes.DRILL) or outcomes.Outcome(backup.since)
        self._outcomes = {"backup": backup, "drill": drill}
