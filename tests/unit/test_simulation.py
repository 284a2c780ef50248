"""The keeper keeps its promises through thousands of bad days, and would not with any of its old faults."""

import pytest

from simulation.history import History
from simulation.mistakes import MISTAKES
from support import sample_size

BATCH = 250
HISTORIES = 2000


@pytest.mark.parametrize("first", range(0, sample_size(500, HISTORIES), BATCH))
def test_no_history_breaks_a_promise(first):
    for seed in range(first, first + BATCH):
        failure = History(seed).run()
        if failure:
            pytest.fail(failure, pytrace=False)


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda each: each.__name__)
def test_a_fault_that_is_put_back_is_found(mistake, monkeypatch):
    mistake(monkeypatch)
    failures = filter(None, (History(seed).run() for seed in range(HISTORIES)))
    assert any(MISTAKES[mistake] in failure.splitlines()[0] for failure in failures)


def test_a_seed_tells_the_same_story_each_time():
    first, second = History(7), History(7)
    first.run()
    second.run()
    assert first.clock.story() == second.clock.story() != History(8).clock.story()
