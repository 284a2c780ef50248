"""The figures of a running world."""

from dataclasses import dataclass

from worldstack.keeper.formats.status import KeeperStatus


@dataclass(frozen=True)
class Vitals:
    """A figure is None while it is not known."""

    tick_rate: float | None
    wanted_tick_rate: float | None
    players: int | None
    """Its open event streams."""
    size: int | None
    """Of its last save, in bytes."""
    unsaved_seconds: int
    """The most play that a crash would lose now."""
    save_ticks: int | None
    overrides_save_rate: bool
    """The game's code has set `save_ticks`, and not `snapshots.rate`."""
    last_crash: str | None


def vitals_of(keeper: KeeperStatus, snapshot_age: int | None) -> Vitals:
    """The store has just been read, so it may have a newer save than the keeper has seen."""
    has_rate = keeper.tick_rate or keeper.is_stalled
    return Vitals(
        tick_rate=round(keeper.tick_rate, 2) if has_rate else None,
        wanted_tick_rate=round(keeper.wanted_tick_rate, 2) or None,
        players=keeper.players if keeper.players >= 0 else None,
        size=keeper.world_bytes or None,
        unsaved_seconds=keeper.unsaved_seconds if snapshot_age is None else min(keeper.unsaved_seconds, snapshot_age),
        save_ticks=keeper.save_ticks or None,
        overrides_save_rate=keeper.overrides_save_rate,
        last_crash=keeper.last_crash or None,
    )
