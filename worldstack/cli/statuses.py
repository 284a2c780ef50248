"""Printing a stack's status."""

from dataclasses import asdict
from textwrap import indent
from typing import TYPE_CHECKING

from worldstack.cli.common import Format, print_json, print_table, short_image
from worldstack.errors import counted, listed

if TYPE_CHECKING:
    from worldstack.operations.status.summary import Row, Status
    from worldstack.operations.status.traffic import ShardCommands
    from worldstack.operations.status.vitals import Vitals
    from worldstack.planning.plan import Plan

_HEADINGS = ("NAME", "STATE", "IMAGE", "RESTARTS", "TICK", "SAVED", "TICKS/S", "PLAYERS", "BYTES", "AT RISK")


def print_status(found: "Status", plan: "Plan", output: Format) -> None:
    if output is Format.JSON:
        print_json(asdict(found))
        return
    rows = map(_cells, [*found.workloads, *found.helpers])
    print_table([_HEADINGS, *rows], widest=72)
    if plan.sources.is_dormant:
        condition = "frozen" if plan.sources.lifecycle.state == "frozen" else "asleep"
        print(f"\nThe stack is {condition}, and keeps its data.")
    if traffic := found.traffic:
        print(
            f"\nTraffic: {traffic.requests:,} requests and {traffic.failed:,} failed since the gate started; "
            f"{traffic.held:,} waiting and {traffic.open_streams:,} streams open now"
        )
        if traffic.limited or traffic.blocked:
            print(f"Refused: {traffic.limited:,} requests as too many or too large, and {traffic.blocked:,} as blocked")
        for line in _notes_on_shard_commands(traffic.shard_commands):
            print(line)
    if plan.game.has_backups and any(row.tick for row in found.workloads):
        print("Last backup:", "none yet" if found.backup_age is None else f"{found.backup_age:,} s ago")
    for line in _notes_on_save_rates(found.workloads):
        print(line)
    for trouble in found.troubles:
        print(f"\n{trouble.subject} {trouble.what}\n{indent(trouble.remedy, '  $ ')}")


def _cells(row: "Row") -> tuple[str, ...]:
    save = ("-", "-") if row.tick is None else (str(row.tick), f"{row.snapshot_age} s ago")
    vitals = _cells_of_vitals(row.vitals) if row.vitals else ("-", "-", "-", "-")
    return (row.name, row.state, short_image(row.image), str(row.restarts), *save, *vitals)


def _cells_of_vitals(vitals: "Vitals") -> tuple[str, ...]:
    rate = "-" if vitals.tick_rate is None else f"{vitals.tick_rate:.3g}"
    if vitals.wanted_tick_rate:
        rate += f" of {vitals.wanted_tick_rate:.3g}"
    players = "-" if vitals.players is None else f"{vitals.players:,}"
    size = "-" if vitals.size is None else f"{vitals.size:,}"
    return (rate, players, size, f"{vitals.unsaved_seconds:,} s")


def _notes_on_shard_commands(commands: "ShardCommands") -> list[str]:
    lines = []
    if commands.delivered or commands.waiting:
        lines.append(
            f"Commands between shards: {commands.delivered:,} kept and then delivered; {commands.waiting:,} waiting now"
        )
    for instance, count in commands.dropped.items():
        lines.append(f"Dropped: up to {counted(count, 'command')} from other shards to {instance}")
    return lines


def _notes_on_save_rates(rows: "list[Row]") -> list[str]:
    names_by_rate: dict[str, list[str]] = {}
    for row in rows:
        vitals = row.vitals
        if vitals and vitals.save_ticks and vitals.overrides_save_rate:
            rate = f"every {vitals.save_ticks:,} ticks"
            if vitals.wanted_tick_rate:
                rate += f", or {vitals.save_ticks / vitals.wanted_tick_rate:,.4g} s"
            names_by_rate.setdefault(rate, []).append(row.name)
    return [
        f"Saves of {listed(names)}: {rate}. The game's code sets that, so snapshots.rate has no effect."
        for rate, names in names_by_rate.items()
    ]
