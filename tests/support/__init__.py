"""What the tests share."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
ARENA = ROOT / "examples/arena"
RELEASES = sorted(ROOT.glob("tests/releases/*"))
RELEASE_0_2_0 = ROOT / "tests/releases/0.2.0"
"""The first with a keeper and a manual, and the baseline of the benchmarks."""
SHARED = ROOT.parent / "shared"
"""Other people's files, which are not in the repository. The tests that read them skip without it."""


def sample_size(usual, before_release):
    """How many generated cases a test tries. `./dev test --all` tries more."""
    return before_release if os.environ.get("TEST_ALL") else usual
