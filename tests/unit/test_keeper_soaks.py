"""Sick worlds and bad releases, one story at a time, in the keeper's simulation."""

from dataclasses import replace

import pytest

from simulation.engine import Flaw
from simulation.stories import BASIC, MULTI_SHARD, Story
from worldstack.keeper.formats.status import Sickness


@pytest.mark.parametrize("release", [MULTI_SHARD, BASIC], ids=["20 Hz", "1 Hz"])
def test_a_stall_shows_within_a_few_save_intervals_and_is_one_sickness_until_it_has_passed(release):
    story = Story(release)
    story.suffer("stall")
    story.holder.engine.stall(16 * release.interval)
    assert story.seconds_until(lambda: story.status.is_stalled) < 2 * release.interval + 12
    acknowledged = len(story.promises.commands)
    story.seconds_until(lambda: not story.status.is_stalled)
    assert len(story.promises.commands) <= acknowledged + 2
    assert list(story.status.sicknesses) == [Sickness.SLOW]
    story.seconds_until(lambda: not story.status.sicknesses)
    assert story.status.tick_rate == pytest.approx(story.status.wanted_tick_rate, rel=0.01)
    assert not story.promises.losses


def test_a_crashed_world_is_back_as_soon_the_third_time_and_one_that_keeps_crashing_does_not_spin():
    story = Story()
    story.suffer("crash")
    outages = []
    for _ in range(20):
        crashed = story.holder.engine
        crashed.panic()
        outages.append(
            story.seconds_until(lambda old=crashed: story.holder.engine is not old and story.status.is_proven)
        )
    assert outages[2] == pytest.approx(outages[0], abs=0.2)
    assert outages[0] < 3
    assert 10 <= outages[-1] < 13
    assert story.holder.facts.container == 1


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_release_goes_back_and_loses_nothing(seed):
    story = Story(seed=seed)
    story.deploy(tick_work=0.35)
    story.seconds_until(lambda: story.status.has_failed_soak)
    assert story.status.tick_rate == pytest.approx(1 / 0.35, rel=0.05)
    assert "times a second, where it should tick 20." in story.status.failure
    story.seconds_until(lambda: story.holder.release.name == "v1" and story.status.is_proven)
    story.wait(10)
    assert not story.promises.losses
    assert not story.last_loss


def test_a_stall_that_looked_like_a_slow_release_is_marked_as_a_loss_once_the_next_save_tells_them_apart():
    story = Story()
    story.deploy()
    story.seconds_until(lambda: story.status.state == "Probation")
    story.wait(1.5)
    story.suffer("stall")
    story.holder.engine.stall(10.5)
    story.seconds_until(lambda: story.holder.state.doubtful_stop)
    story.seconds_until(lambda: story.status.is_proven)
    assert story.promises.losses == 1
    assert story.status.lost_seconds == story.last_loss.lost_seconds >= 4


def test_a_slow_release_is_no_measure_for_the_next_pod_or_the_next_release():
    story = Story(has_second_pod=False)
    for _ in range(2):
        story.deploy(tick_work=0.35)
        story.seconds_until(
            lambda: story.holder and story.holder.release is story.releases[-1] and story.status.has_failed_soak
        )


def test_a_release_that_is_no_slower_than_the_one_before_passes():
    story = Story(replace(MULTI_SHARD, tick_work=0.2))
    story.deploy(tick_work=0.2)
    story.seconds_until(lambda: story.holder.release.name == "v2" and story.status.is_proven)
    story.seconds_until(lambda: Sickness.SLOW in story.status.sicknesses)


@pytest.mark.parametrize("fault", ["stall", "NATS outage"])
def test_a_good_release_outlasts_a_passing_fault_in_its_soak(fault):
    story = Story(soak_seconds=300)
    story.deploy()
    story.seconds_until(lambda: story.status.is_soaking)
    story.wait(100)
    if fault == "stall":
        story.suffer("stall")
        story.holder.engine.stall(10)
    else:
        story._stop_nats(45)
    assert 190 < story.seconds_until(lambda: story.status.is_proven) < 210
    assert story.holder.release.name == "v2"


def test_failing_saves_fail_a_soak_and_the_world_goes_back_only_once_it_is_saved():
    story = Story(soak_seconds=300)
    story.deploy()
    story.seconds_until(lambda: story.status.is_soaking)
    story.suffer("slow saves")
    story.world.slowness = 1000
    story.wait(100)
    assert (story.holder.release.name, story.status.is_stuck) == ("v2", True)
    assert story.status.failure.endswith("its engine says that its saves fail.")
    story.world.slowness = 1
    story.seconds_until(lambda: story.holder.release.name == "v1" and story.status.is_proven)
    assert not story.promises.losses


def test_the_old_pod_still_stands_by_for_a_bad_release_that_cuts_a_soak_short():
    story = Story(soak_seconds=300)
    story.deploy()
    story.seconds_until(lambda: story.status.is_soaking)
    story.deploy(flaw=Flaw.CANNOT_RESTORE)
    assert (
        story.seconds_until(lambda: story.holder and story.holder.release.name == "v1" and story.status.is_playing) < 20
    )


def test_a_soak_does_not_end_while_the_save_that_would_give_the_rate_is_overdue():
    story = Story(replace(MULTI_SHARD, save_ticks=6000), soak_seconds=600)
    story.deploy(tick_work=0.2)
    story.seconds_until(lambda: story.status.is_soaking)
    story.seconds_until(lambda: story.status.has_failed_soak)


def test_a_save_rate_in_the_games_code_is_told_from_the_configured_one():
    stories = (Story(replace(MULTI_SHARD, save_ticks=ticks)) for ticks in (50, 100, 1000))
    measured = [(each.status.save_ticks, each.status.overrides_save_rate) for each in stories]
    assert measured == [(50, True), (100, False), (1000, True)]


def test_a_slow_release_does_not_pass_because_its_pod_is_deleted_before_the_verdict():
    story = Story(replace(MULTI_SHARD, save_ticks=100), has_second_pod=False)
    story.deploy(tick_work=0.35)
    story.seconds_until(lambda: story.holder and story.holder.state.soak and story.holder.state.soak.since)
    deleted = story.holder
    story.kubernetes.delete(deleted)
    story.seconds_until(lambda: story.holder not in (None, deleted) and story.holder.state.run)
    story.seconds_until(lambda: story.status.is_proven or story.status.has_failed_soak)
    assert story.status.has_failed_soak


def test_a_gate_that_comes_just_before_a_release_is_stopped_as_a_test_makes_no_play_look_lost():
    story = Story(replace(MULTI_SHARD, tick_seconds=0.2, save_ticks=25))
    story.deploy(save_ticks=120)
    story.seconds_until(lambda: story.status.state == "Draining" and story.holder.release.name == "v2", step=0.01)
    story.wait(story.holder.state.phase.until - story.clock.now - 0.1)
    story.world.add_gate()
    story.seconds_until(lambda: story.status.is_proven)
    assert not story.last_loss
