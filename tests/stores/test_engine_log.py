"""What start.sh makes of the engine's log, under the real busybox."""

import os
import re
import subprocess
from pathlib import Path

from worldstack.k8s.keeper.archive import SCRIPT, keeper_files
from worldstack.keeper.formats.last_words import last_words

STACK = "\n\ngoroutine 1 [running]:\nmain.buy()\n\t/src/shards/game/shop.go:12 +0x1d\n"


def copy_log(folder, log, **variables):
    """Returns what is passed on."""
    function = re.search(r"(?ms)^copy_log\(\) \{$.*?^\}$", keeper_files().texts[SCRIPT])[0]
    busybox = Path(os.environ["WORLDSTACK_CACHE"], "debian/bin/busybox")
    script = f'worldstack_tools=$0; box() {{ {busybox} "$@"; }}\n{function}\ncopy_log'
    command = ["/bin/sh", "-c", script, folder]
    return subprocess.run(command, input=log, env=variables, capture_output=True, text=True, check=True).stdout


def test_the_panic_that_is_kept_is_the_last_and_has_no_variables_value(tmp_path):
    panic = "panic: live_key123 and arenadb-hunter2 and second line and https://ci:sesame@example.com/a failed"
    log = f"panic: a player's words\nmore play\n{panic}{STACK}"
    variables = {
        "KEY": "live_key123\n",
        "NAME": "arenadb",
        "PASSWORD": "arenadb-hunter2",
        "PEM": "first one\nsecond line",
    }
    assert copy_log(tmp_path, log, **variables) == log
    assert last_words((tmp_path / "panic").read_text()) == (
        "panic: $KEY and $PASSWORD and $PEM and https://***@example.com/a failed, at game/shop.go:12"
    )


def test_each_way_in_which_a_save_fails_is_reported(tmp_path):
    failures = ("store snapshot", "serialize the world's state", "marshal world state to bytes")
    for failure in failures:
        copy_log(tmp_path, f'{{"level":"warn","message":"failed to {failure}"}}\n')
    assert (tmp_path / "events").read_text() == "failed-a-save\n" * len(failures)
