"""What a sidecar is told, by its pod's variables and by the files of its settings."""

from collections.abc import Mapping
from pathlib import Path

from worldstack.keeper.formats.paths import REHEARSED_FILE, SEEDED_SUFFIX, SETTINGS, SOAK_SUFFIX
from worldstack.keeper.formats.rehearsal import build_name
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.sidecar.machine.config import Config


def read_config(variables: Mapping[str, str], subjects: Subjects) -> Config:
    instance = variables["CARDINAL_SHARD_ID"]
    soak = Path(SETTINGS, instance + SOAK_SUFFIX)
    declared_rate = int(variables.get("WORLDSTACK_TICK_RATE", 0))
    # Any new pod of a seeded image may have another, and none of them has been rehearsed.
    image = variables["POD_TEMPLATE" if is_seeded(instance) else "WORLDSTACK_IMAGE"]
    return Config(
        instance=instance,
        pod=variables["POD_UID"],
        prefix=subjects.prefix,
        address=variables["POD_IP"],
        release=variables["POD_TEMPLATE"],
        build=build_name(image, variables["WORLDSTACK_ENGINE_DIGEST"]),
        has_gate="WORLDSTACK_GATE" in variables,
        boot_timeout=int(variables["WORLDSTACK_BOOT_TIMEOUT"]),
        grace_period=int(variables["WORLDSTACK_GRACE_PERIOD"]),
        configured_save_ticks=int(variables["CARDINAL_SNAPSHOT_RATE"]),
        shrink_limit=float(variables["WORLDSTACK_SHRINK_LIMIT"]),
        is_quiet="WORLDSTACK_QUIET" in variables,
        logs_warnings=variables.get("WORLDSTACK_QUIET") != "error",
        declared_tick_seconds=1 / declared_rate if declared_rate else 0,
        slowdown_limit=float(variables["WORLDSTACK_SLOWDOWN_LIMIT"]),
        expects_rehearsal=Path(SETTINGS, REHEARSED_FILE).exists(),
        soak_seconds=int(soak.read_text()) if soak.exists() else 0,
    )


def is_seeded(instance: str) -> bool:
    return Path(SETTINGS, instance + SEEDED_SUFFIX).exists()
