"""The alerts. Each has an entry of the same name in the runbook."""

from typing import NamedTuple


class Rule(NamedTuple):
    expression: str
    """With GAME for the label that selects one game, and the other capitals for its settings."""
    wait: str
    severity: str
    summary: str


_WORLD = "{{ $labels.world }}"

# Each goes by the age of the last success, or by a recent event, so each clears by itself.
RULES = {
    "WorldDown": Rule(
        "max by (game, world) (worldstack_world_open{GAME}) == 0",
        "2m",
        "critical",
        f"No engine runs world {_WORLD}.",
    ),
    "WorldNotSaving": Rule(
        "time() - max by (game, world) (worldstack_snapshot_timestamp_seconds{GAME}) > STALE_AFTER",
        "1m",
        "critical",
        f"World {_WORLD} has not been saved for {{{{ $value | humanizeDuration }}}}.",
    ),
    "WorldStoreAway": Rule(
        "max by (game) (worldstack_store_up{GAME}) == 0",
        "2m",
        "critical",
        "No keeper can read the store that the worlds are saved in.",
    ),
    "WorldWiped": Rule(
        "time() - max by (game, world) (worldstack_wipe_healed_timestamp_seconds{GAME}) < 1800",
        "0m",
        "warning",
        f"The snapshot of world {_WORLD} was wiped, and its keeper put it back.",
    ),
    "WorldLostPlay": Rule(
        "time() - max by (game, world) (worldstack_lost_play_timestamp_seconds{GAME}) < 1800",
        "0m",
        "critical",
        f"World {_WORLD} may have lost commands that it had acknowledged.",
    ),
    "WorldHandoverStuck": Rule(
        "max by (game, world) (worldstack_handover_stuck{GAME}) == 1",
        "5m",
        "warning",
        f"World {_WORLD} cannot safely be handed to its new pod, and plays on in the old one.",
    ),
    "WorldReleaseFailed": Rule(
        "max by (game, world) (worldstack_handover_failed{GAME}) == 1",
        "5m",
        "warning",
        f"The new pod of world {_WORLD} could not run it, and the old one plays on.",
    ),
    "WorldMetricsMissing": Rule(
        "(count by (game) (count by (game, world) (worldstack_world_open{GAME})) < INSTANCES)"
        " or absent(worldstack_world_open{GAME})",
        "5m",
        "critical",
        "Not every world gives metrics, so its other alerts cannot fire.",
    ),
    "BackupLate": Rule(
        "min by (game) (worldstack_backup_age_seconds{GAME}) > LATE_AFTER",
        "1m",
        "critical",
        "No backup has gone well for {{ $value | humanizeDuration }}.",
    ),
    "BackupDrillLate": Rule(
        "min by (game) (worldstack_drill_age_seconds{GAME}) > DRILL_LATE_AFTER",
        "1m",
        "warning",
        "No backup has been restored and found whole for {{ $value | humanizeDuration }}.",
    ),
    "GateFailingRequests": Rule(
        "sum by (game) (rate(worldstack_gate_failed_requests_total{GAME}[5m]))"
        " / sum by (game) (rate(worldstack_gate_requests_total{GAME}[5m])) > 0.05"
        " unless max by (game) (worldstack_gate_closed{GAME}) == 1",
        "2m",
        "critical",
        "{{ $value | humanizePercentage }} of the players' requests fail.",
    ),
    "GateHoldingRequests": Rule(
        "sum by (game) (worldstack_gate_held_requests{GAME}) > 0",
        "2m",
        "warning",
        "Players' requests keep waiting for a world.",
    ),
    "GateMetricsMissing": Rule(
        "absent(worldstack_gate_requests_total{GAME})",
        "5m",
        "critical",
        "No gate gives metrics. It may be down, and the game with it.",
    ),
}
