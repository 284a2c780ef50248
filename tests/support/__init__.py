"""What the tests share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
ARENA = ROOT / "examples/arena"
RELEASES = sorted(ROOT.glob("tests/releases/*"))
SHARED = ROOT.parent / "shared"
"""Other people's files, which are not in the repository. The tests that read them skip without it."""
