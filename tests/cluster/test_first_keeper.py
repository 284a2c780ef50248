"""Turning `snapshots.guard` on for a world that is running."""

import pytest

from worldstack import WorldstackError

pytestmark = pytest.mark.before_release

UNGUARDED = "snapshots.guard = false"
STEP = "second_pod: false"


def test_a_running_world_gets_its_first_keeper_only_by_stopping_its_pod_first(new_stack):
    stack = new_stack(tier=UNGUARDED)
    stack.apply()
    player = stack.player()
    player.join("ada")
    before = stack.uids_of()
    tiers = (stack.project.root / "stacks/tiers.toml").read_text()
    stack.project.write("stacks/tiers.toml", tiers.replace(UNGUARDED, ""))

    with pytest.raises(WorldstackError, match=STEP):
        stack.apply()  # As Argo CD would, with no check before it.
    assert STEP in stack.worldstack("status", status=1)
    assert set(before) <= set(stack.uids_of())

    stack.configure(shards={"*": {"second_pod": False}})
    stack.apply()
    player.expect("ada")
    stack.configure()
    stack.apply()
    player.expect("ada")
