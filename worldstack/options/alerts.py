"""The alerts. Each has an entry of the same name in the runbook."""

from typing import Literal, NamedTuple


class Rule(NamedTuple):
    expression: str
    """A template. `$game` selects one game's metrics, and the other names stand for its settings."""
    wait: str
    severity: str
    summary: str
    needs: Literal["gate", "backups"] | None = None
    """A game that lacks this does not get the alert."""


_WORLD = "{{ $labels.world }}"
_KNOWN_WORLDS = '{__name__=~"worldstack_world_(open|asleep)",$game}'

# Each goes by the age of the last success, or by a recent event, so each clears by itself.
RULES = {
    "WorldDown": Rule(
        "max by (game, world) (worldstack_world_open{$game}) == 0"
        " unless max by (game, world) (worldstack_world_asleep{$game})",
        "2m",
        "critical",
        f"No engine runs world {_WORLD}.",
    ),
    "WorldNotSaving": Rule(
        "(max by (game, world) (worldstack_unsaved_seconds{$game})"
        " and max by (game, world) (worldstack_saves_failing{$game}) == 1)"
        " or (time() - max by (game, world) (worldstack_snapshot_timestamp_seconds{$game}) > $stale_after"
        " unless time() - max by (game, world) (worldstack_woke_timestamp_seconds{$game}) < $stale_after)",
        "1m",
        "critical",
        f"World {_WORLD} has not been saved for {{{{ $value | humanizeDuration }}}}.",
    ),
    "WorldCrashed": Rule(
        "max by (game, world) (worldstack_world_crashed{$game}) == 1",
        "0m",
        "critical",
        f"The engine of world {_WORLD} has crashed in the last five minutes.",
    ),
    "WorldSlow": Rule(
        "max by (game, world) (worldstack_world_slow{$game}) == 1",
        "0m",
        "critical",
        f"World {_WORLD} has stalled, or has lost much of its tick rate.",
    ),
    "WorldStoreAway": Rule(
        "max by (game) (worldstack_store_up{$game}) == 0",
        "2m",
        "critical",
        "No keeper can read the store that the worlds are saved in.",
    ),
    "WorldWiped": Rule(
        "time() - max by (game, world) (worldstack_wipe_healed_timestamp_seconds{$game}) < 1800",
        "0m",
        "warning",
        f"The snapshot of world {_WORLD} was wiped, and its keeper put it back.",
    ),
    "WorldLostPlay": Rule(
        "time() - max by (game, world) (worldstack_lost_play_timestamp_seconds{$game}) < 1800",
        "0m",
        "critical",
        f"World {_WORLD} may have lost commands that it had acknowledged.",
    ),
    "WorldHandoverStuck": Rule(
        "max by (game, world) (worldstack_handover_stuck{$game}) == 1",
        "5m",
        "warning",
        f"World {_WORLD} cannot safely be handed to its new pod, and plays on in the old one.",
    ),
    "WorldReleaseFailed": Rule(
        "max by (game, world) (worldstack_handover_failed{$game}) == 1",
        "5m",
        "warning",
        f"The new pod of world {_WORLD} could not run it, and the old one plays on.",
    ),
    "WorldMetricsMissing": Rule(
        f"(count by (game) (count by (game, world) ({_KNOWN_WORLDS})) < $instances) or absent({_KNOWN_WORLDS})",
        "5m",
        "critical",
        "Not every world gives metrics, so its other alerts cannot fire.",
    ),
    "BackupLate": Rule(
        "min by (game) (worldstack_backup_age_seconds{$game}) > $late_after",
        "1m",
        "critical",
        "No backup has gone well for {{ $value | humanizeDuration }}.",
        needs="backups",
    ),
    "BackupDrillLate": Rule(
        "min by (game) (worldstack_drill_age_seconds{$game}) > $drill_late_after",
        "1m",
        "warning",
        "No backup has been restored and found whole for {{ $value | humanizeDuration }}.",
        needs="backups",
    ),
    "GateFailingRequests": Rule(
        "sum by (game) (rate(worldstack_gate_failed_requests_total{$game}[5m]))"
        " / sum by (game) (rate(worldstack_gate_requests_total{$game}[5m])) > 0.05"
        " unless max by (game) (worldstack_gate_closed{$game}) == 1",
        "2m",
        "critical",
        "{{ $value | humanizePercentage }} of the players' requests fail.",
        needs="gate",
    ),
    "GateHoldingRequests": Rule(
        "sum by (game) (worldstack_gate_held_requests{$game}) > 0",
        "2m",
        "warning",
        "Players' requests keep waiting for a world.",
        needs="gate",
    ),
    "ShardCommandsDropped": Rule(
        "sum by (game, world) (increase(worldstack_shard_commands_dropped_total{$game}[10m])) > 0",
        "0m",
        "warning",
        f"World {_WORLD} may have missed commands from other shards.",
        needs="gate",
    ),
    "GateMetricsMissing": Rule(
        "absent(worldstack_gate_requests_total{$game})",
        "5m",
        "critical",
        "No gate gives metrics. It may be down, and the game with it.",
        needs="gate",
    ),
}
