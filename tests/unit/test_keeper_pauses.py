"""For how long the players are held, in the keeper's simulation."""

import pytest

from simulation.stories import BASIC, MULTI_SHARD, Story
from worldstack.keeper.sidecar.machine.states import Probation, Serving


def seconds_held(story):
    """In the next move of the world to another pod."""
    old = story.holder
    story.seconds_until(lambda: not isinstance(old.state.phase, Serving), step=0.01)
    return story.seconds_until(
        lambda: story.holder not in (None, old) and isinstance(story.holder.state.phase, Probation | Serving), step=0.01
    )


@pytest.mark.parametrize(("release", "limit"), [(MULTI_SHARD, 0.4), (BASIC, 2)], ids=["20 Hz", "1 Hz"])
def test_a_release_holds_the_players_for_little_more_than_its_first_tick(release, limit):
    story = Story(release)
    story.deploy()
    assert seconds_held(story) < limit


@pytest.mark.parametrize("seconds_later", [0, 0.5, 1, 1.5, 2])
def test_a_deleted_pod_serves_while_the_next_one_starts_whenever_it_last_saved(seconds_later):
    story = Story(MULTI_SHARD)
    story.wait(seconds_later)
    story.kubernetes.delete(story.holder)
    assert seconds_held(story) < 1
    assert not story.last_loss
