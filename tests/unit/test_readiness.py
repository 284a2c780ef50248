"""A rollout's verdict on what a keeper says."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from worldstack import WorldstackError, WorldstackWarning
from worldstack.cluster.rollout.readiness import _has_its_world, _Progress
from worldstack.keeper.formats.status import KeeperStatus

CLUSTER = SimpleNamespace(opened_at=time.monotonic())
LOST = KeeperStatus(is_proven=True, lost_seconds=7, seconds_since_loss=0)


def verdict(found, progress=None, now=1, is_forced=False):
    return _has_its_world(CLUSTER, "game", found, progress or _Progress(is_first_look=False), now, is_forced)


def test_only_a_proven_release_is_a_success():
    found = [KeeperStatus(), KeeperStatus(is_playing=True), KeeperStatus(is_playing=True, is_proven=True)]
    assert [verdict([each]) for each in found] == [False, False, True]


def test_a_keeper_that_gives_no_status_is_never_a_success():
    progress = _Progress()
    assert not verdict(WorldstackError("forbidden"), progress)
    with pytest.raises(WorldstackError, match=r"gives no status\. forbidden"):
        verdict(WorldstackError("forbidden"), progress, now=60)


def test_a_loss_fails_the_run_that_caused_it_unless_that_was_forced():
    with pytest.raises(WorldstackError, match="lost up to 7 s of play"):
        verdict([LOST])
    with pytest.warns(WorldstackWarning, match="lost up to 7 s of play"):
        assert verdict([LOST], is_forced=True)
    assert verdict([replace(LOST, seconds_since_loss=10**6)])  # An earlier run caused it.
