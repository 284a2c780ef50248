"""What was written against a release keeps working. tests/cluster/test_releases.py opens what one stored."""

import pytest

from support import RELEASES
from support.surface import surface
from worldstack.keeper.checkpoints import Checkpoint


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_every_name_flag_and_key_of_a_release_is_still_there(release):
    promised, offered = set((release / "names.txt").read_text().splitlines()), surface()
    assert {line for line in promised - offered if line.removesuffix(" (required)") not in offered} == set()


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_releases_checkpoints_are_still_understood(release):
    found = list(map(Checkpoint.parse, (release / "checkpoints.txt").read_text().split()))
    assert [(each.instance, each.number, each.kind) for each in found] == [("game", 1, "new"), ("game", 2, "boot")]
    assert (found[1].image, found[1].tick > 0) == ("test.local/game:v1", True)
