"""Running an earlier release's code."""

import re
import sys

from support import ROOT
from support.sandbox import UNFORKED

KEEPER_ARCHIVE = "<the keeper's archive>"
"""Takes its place in a stored state, since most of it is nats-py."""


def as_released(sandbox, release, folder):
    """Unpacks that release's commit, and gives the variables with which `worldstack` and `pulumi` run it."""
    folder.mkdir()
    commit = (release / "commit.txt").read_text().strip()
    sandbox.run("sh", "-ec", 'git archive "$0" worldstack components | tar -xC "$1"', commit, folder, cwd=ROOT)
    variables = UNFORKED | {"PYTHONPATH": f"{folder}:{sandbox.env['PYTHONPATH']}"}
    where = "import worldstack.components as it; print(it.__file__)"
    assert sandbox.run(sys.executable, "-Pc", where, env=variables).startswith(str(folder))
    return variables


def without_later_keys(project):
    """Take the keys that 0.1.0 lacks out of a project's tiers, so that each has its default."""
    tiers = (project.root / "stacks/tiers.toml").read_text()
    project.write("stacks/tiers.toml", re.sub(r"(?m)^(gate|backups|unset|environments|.*sleep_after)\b.*", "", tiers))
