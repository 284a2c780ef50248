"""Commands between shards outlast their receiver's absence. tests/stores/test_relay.py has the details."""

import pytest

from support.faults import delete_pod
from support.load import NO_FAULTS
from support.shards import add_lobby, joining, shard_commands
from support.waiting import eventually


@pytest.fixture
def stack(new_stack):
    stack = new_stack()
    add_lobby(stack)
    stack.apply()
    return stack


def test_commands_to_a_world_that_restarts_or_loses_its_pod_arrive_once_and_in_order(stack):
    with joining(stack) as outcome:
        stack.worldstack("restart", "lobby", "--yes")
        old = stack.uids_of("lobby")
        delete_pod(stack, "lobby")
        eventually(lambda: stack.uids_of("lobby") - old)
        stack.apply()
    assert outcome.faults == NO_FAULTS
    counts = shard_commands(stack)
    assert counts["delivered"] > 0
    # Each tick of `game` sends up to one for each player, and all of those may meet the lobby's last tick.
    assert len(outcome.missed) <= counts["dropped"].get("lobby", 0) <= 4
