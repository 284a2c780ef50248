"""Every rule, under promtool: quiet while all is well, firing on its fault, and quiet again after it."""

import json
import subprocess

import pytest

from support import ROOT
from support.prometheus import rules_of
from worldstack.options.alerts import RULES

GAME = 'game="arena-test/arena"'
# A minute a sample. All is well until minute 59, the fault lasts until 79, and then it is mended.
WELL = {
    "world_open": "1x150",
    "snapshot_timestamp_seconds": "0+60x150",
    "store_up": "1x150",
    "wipe_healed_timestamp_seconds": "-10000x150",
    "lost_play_timestamp_seconds": "-10000x150",
    "unsaved_seconds": "3x150",
    "saves_failing": "0x150",
    "world_crashed": "0x150",
    "world_slow": "0x150",
    "handover_stuck": "0x150",
    "handover_failed": "0x150",
    "backup_age_seconds": "600x150",
    "drill_age_seconds": "86400x150",
    "gate_requests_total": "0+100x150",
    "gate_failed_requests_total": "0+1x150",
    "gate_held_requests": "0x150",
    "gate_closed": "0x150",
    "shard_commands_dropped_total": "0x150",
}
FAULTS = {
    "WorldDown": ("world_open", "1x59 0x19 1x70"),
    "WorldNotSaving": ("snapshot_timestamp_seconds", "0+60x59 3540x19 4800+60x70"),
    "WorldCrashed": ("world_crashed", "0x59 1x19 0x70"),
    "WorldSlow": ("world_slow", "0x59 1x19 0x70"),
    "WorldStoreAway": ("store_up", "1x59 0x19 1x70"),
    "WorldWiped": ("wipe_healed_timestamp_seconds", "-10000x59 3600x90"),
    "WorldLostPlay": ("lost_play_timestamp_seconds", "-10000x59 3600x90"),
    "WorldHandoverStuck": ("handover_stuck", "0x59 1x19 0x70"),
    "WorldReleaseFailed": ("handover_failed", "0x59 1x19 0x70"),
    "WorldMetricsMissing": ("world_open", "1x59 stale _x19 1x70"),
    "BackupLate": ("backup_age_seconds", "600x59 3601x19 0x70"),
    "BackupDrillLate": ("drill_age_seconds", "86400x59 180001x19 0x70"),
    "GateFailingRequests": ("gate_failed_requests_total", "0x59 0+50x19 950x70"),
    "GateHoldingRequests": ("gate_held_requests", "0x59 3x19 0x70"),
    "ShardCommandsDropped": ("shard_commands_dropped_total", "0x69 2x80"),
    "GateMetricsMissing": ("gate_requests_total", "0+100x59 stale _x19 0+100x70"),
}


def promtool(project, series, expected):
    """`expected` has the alerts that fire at each minute. The series are those of instance `game`."""
    rules = rules_of(project.plan(tier="local", monitoring={"rules": True}, stopped=["game-2"]).objects)
    worlds = {"game": WELL | series, "lobby": {"world_open": WELL["world_open"]}}
    inputs = [
        {"series": f'worldstack_{name}{{{GAME},world="{world}"}}', "values": values}
        for world, own in worlds.items()
        for name, values in own.items()
    ]
    checks = [
        {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names],
        }
        for minute, names in expected.items()
    ]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    project.write("rules.json", json.dumps(rules))
    project.write("test.json", json.dumps({"rule_files": ["rules.json"], "tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", "test.json"], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", RULES)
def test_an_alert_fires_alone_on_its_fault_and_clears_and_has_its_runbook_entry(project, name):
    promtool(project, dict([FAULTS[name]]), {59: [], 78: [name], 140: []})
    assert f"\n### {name}\n" in (ROOT / "docs/runbook.md").read_text()


def test_a_game_that_is_closed_on_purpose_pages_no_one(project):
    promtool(project, dict([FAULTS["GateFailingRequests"]], gate_closed="0x59 1x30 0x60"), {78: [], 140: []})


def test_saves_that_fail_are_one_alert_from_the_start_until_they_are_mended(project):
    failing = dict([FAULTS["WorldNotSaving"]], saves_failing="0x59 1x19 0x70")
    promtool(project, failing, {59: [], 62: ["WorldNotSaving"], 78: ["WorldNotSaving"], 82: []})


def test_a_world_that_sleeps_and_wakes_long_before_its_next_save_pages_no_one(project):
    sleep = {
        "world_open": "1x59 0x4 stale _x54 1x30",
        "world_asleep": "_x60 1x59 stale",
        "snapshot_timestamp_seconds": "0+60x59 3540x4 stale _x54 3540x4 7500+60x25",
        "woke_timestamp_seconds": "0x119 7200x30",
    }
    promtool(project, sleep, {minute: [] for minute in (59, 64, 100, 123, 140)})
