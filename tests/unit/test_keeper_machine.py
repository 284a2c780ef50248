"""Single steps of the keeper's machine that the simulation cannot tell from their mistakes, and what it reads."""

from dataclasses import replace

import pytest

from support.keepers import CONFIG, LEASE, RUN, RUNNING, SAVED, SERVING
from worldstack.keeper.formats.lease import Lease, Peer
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.sidecar.engine import after_events
from worldstack.keeper.sidecar.machine import last_tick, runs, soak, vitals
from worldstack.keeper.sidecar.machine.actions import Announce, Check, Order, Seek
from worldstack.keeper.sidecar.machine.observations import Asked, Checked, Engine, Looked, Observation, Probed, Sighted
from worldstack.keeper.sidecar.machine.pace import Pace
from worldstack.keeper.sidecar.machine.states import (
    Booting,
    Paused,
    Probation,
    Purpose,
    Serving,
    Soak,
    Standby,
    State,
    Stopping,
    Waiting,
)
from worldstack.keeper.sidecar.machine.step import step
from worldstack.keeper.sidecar.machine.tick_rate import Stretch, TickRate

IDLE = RUNNING._replace(exit_status=0, is_listening=False)
ASKED = (Asked(Peer("newer", "west")),)


def test_players_of_a_game_that_saves_every_50_seconds_are_held_only_just_before_the_save():
    state = SERVING._replace(gates=())
    held_at = []
    actions = []
    for tenths in range(10_010, 10_500):
        was_checking = any(isinstance(each, Check) for each in actions)
        result = Checked("") if was_checking else Looked(tenths / 10, LEASE, SAVED)
        state, actions, _ = step(CONFIG, state, Observation(tenths / 10, RUNNING, ASKED, result))
        held_at += [each.news.at for each in actions if isinstance(each, Announce) and not each.news.is_open]
        assert not any(isinstance(each, Order) for each in actions)
    assert held_at[0] == 1049.8


def test_a_request_that_crossed_the_handover_does_not_take_the_world_a_second_time():
    late = step(CONFIG, State(Standby(), Lease(1, "other")), Observation(999, IDLE, ASKED)).state
    back = step(CONFIG, late, Observation(1000, IDLE, result=Sighted(LEASE))).state
    serving = SERVING._replace(request=back.request, acquired_at=back.acquired_at)

    def is_checking(messages):
        return any(
            isinstance(each, Check) for each in step(CONFIG, serving, Observation(1001, RUNNING, messages)).actions
        )

    assert (is_checking(()), is_checking(ASKED)) == (False, True)


@pytest.mark.parametrize(("phase", "asks"), [(Waiting(), True), (Standby(), False)], ids=["new", "old"])
def test_an_old_pod_never_asks_for_its_world_back(phase, asks):
    actions = step(CONFIG, State(phase, Lease(1, "other")), Observation(10**6, IDLE)).actions
    assert [each.asks for each in actions if isinstance(each, Seek)] == [asks]


def test_an_old_pod_whose_container_restarted_while_its_keeper_was_away_does_not_wait_for_ever():
    restarted = IDLE._replace(is_ready=False)
    state = step(CONFIG, State(Standby(), Lease(1, "other")), Observation(10**6, restarted)).state
    assert isinstance(state.phase, Waiting)


def test_an_engine_that_has_crashed_is_not_also_called_stalled():
    silent = SERVING._replace(looked_at=2000)
    assert vitals.is_stalled(CONFIG, silent)
    assert not vitals.is_stalled(CONFIG, silent._replace(run=RUN._replace(closed_at=1999)))


@pytest.mark.parametrize(("troubled_at", "save_ticks"), [(0, 150), (1100, 0)], ids=["a good day", "NATS was away"])
def test_two_saves_give_no_save_rate_if_others_may_be_missing_between_them(troubled_at, save_ticks):
    run = RUN._replace(pace=Pace(tick=150, stamp=1000, saves_seen=1))
    state = SERVING._replace(run=run, contact=SERVING.contact._replace(troubled_at=troubled_at))
    looked = Looked(1150, LEASE, Snapshot("good", 300, 1150, revision="2", stamp=1150))
    assert runs.after_look(CONFIG, state, looked, Observation(1150, RUNNING)).run.pace.save_ticks == save_ticks


def test_a_step_of_the_clock_while_nats_is_away_pauses_a_world_only_until_the_api_server_answers():
    state = step(CONFIG, SERVING._replace(stepped_at=1000), Observation(1012, RUNNING)).state
    assert isinstance(state.phase, Paused)
    paused = RUNNING._replace(is_paused=True)
    assert Order("resume") in step(CONFIG, state, Observation(1012.1, paused, (Probed(True),), is_busy=True)).actions


def test_an_engine_that_runs_on_after_saving_tick_0_need_not_save_again():
    booting = SERVING._replace(phase=Booting(), run=RUN._replace(began=1000, opened_at=0))
    wiped = Looked(1001, LEASE, Snapshot("wiped", revision="2"))
    state, actions, _ = step(CONFIG, booting, Observation(1001, RUNNING, result=wiped))
    assert "came up without its world" in state.phase.ending.failure
    assert Order("kill") in actions


def test_the_last_tick_of_an_engine_that_was_seen_to_tick_a_second_late_is_not_put_a_second_later():
    pace = Pace(tick_seconds=0.05, tick=100, stamp=1001)
    run = RUN._replace(began=1000, pace=pace, saved=Snapshot("good", tick=201, stamp=1005.02))
    tick = last_tick.before_final_save(SERVING, run, Stopping(Purpose.LEAVING, 1005.01, 1004, False))
    assert 1004.95 < tick.earliest <= 1005 <= tick.latest


@pytest.mark.parametrize(("status", "may_have_saved"), [(2, True), (137, False)], ids=["a panic", "a kill"])
def test_an_engine_that_exits_before_its_port_is_seen_to_close_may_have_saved_any_command(status, may_have_saved):
    exited = RUNNING._replace(exit_status=status, is_listening=False)
    state = step(CONFIG, SERVING, Observation(1001, exited)).state
    tick = last_tick.of_ended_run(CONFIG, state.run, state.phase.ending)
    assert bool(tick and tick.latest > 1000.99) == may_have_saved


def test_an_engine_ends_with_its_container_and_a_new_one_starts_afresh():
    killed = after_events(Engine(), ["container", "started", "looping", "paused", "leaving", "container"])
    assert (killed.is_running, killed.exit_status, killed.container, killed.is_leaving) == (False, 137, 2, False)
    assert after_events(killed, ["started"]) == Engine(container=2, run=2)


def test_an_engine_that_never_logs_its_loop_is_opened_at_its_first_save():
    silent = RUNNING._replace(has_begun_loop=False)
    state = SERVING._replace(phase=Booting(listening_since=990), run=RUN._replace(began=990, opened_at=0))
    for now in (1001, 1002):
        looked = Looked(now, LEASE, replace(SAVED, tick=550, revision="2"))
        state = step(CONFIG, state, Observation(now, silent, result=looked)).state
    assert isinstance(state.phase, Serving)


def test_a_release_whose_saves_fail_is_left_running_until_it_stops_even_trying():
    run = RUN._replace(is_on_probation=True, opened_at=1000)
    failing = RUNNING._replace(failed_saves=1)

    def is_tested(state, now):
        state, actions, _ = step(CONFIG, state._replace(stepped_at=now, looked_at=now), Observation(now, failing))
        return state, any(isinstance(each, Check) for each in actions)

    state, at_once = is_tested(SERVING._replace(phase=Probation(), run=run), 1100)
    assert (at_once, is_tested(state, 1160)[1]) == (False, True)


def test_a_run_that_a_power_cut_took_from_the_events_has_ended():
    state = step(CONFIG, SERVING, Observation(1001, Engine(container=1, is_container_up=True))).state
    assert state.phase.ending.has_lost_play


@pytest.mark.parametrize(("ticks", "has_soaked"), [(1, False), (40, True)])
def test_a_release_is_not_judged_by_a_save_that_came_just_after_its_start(ticks, has_soaked):
    rate = TickRate(stretches=(Stretch(ticks, seconds=ticks),), told_seconds=1)
    state = SERVING._replace(soak=Soak(0, None, 1, 1), rate=rate)
    assert soak.judge(CONFIG, state, 1001).has_soaked == has_soaked
