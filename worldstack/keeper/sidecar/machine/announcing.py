"""What the pod that has the lease tells the gates, and how often."""

from dataclasses import replace

from worldstack.keeper.formats.announcements import EngineStage, WorldNews
from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS
from worldstack.keeper.sidecar.machine import last_tick, vitals
from worldstack.keeper.sidecar.machine.actions import Announce
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import Engine
from worldstack.keeper.sidecar.machine.states import (
    Announcement,
    Asleep,
    Booting,
    Draining,
    MakingBucket,
    Preparing,
    Probation,
    Serving,
    Settling,
    State,
    Stopping,
)


def announce_if_due(config: Config, state: State, engine: Engine, now: float) -> tuple[State, Announce | None]:
    last = state.announced
    news = _news(config, state, engine, now)
    tell_time_from = last_tick.may_begin_at(state) if config.has_gate else 0
    has_changed = _gist(news) != _gist(last.news) or tell_time_from != last.tell_time_from
    if not has_changed and now < due_at(state, now):
        return state, None
    announced = Announcement(now, news, now if news.is_open else last.last_open_at, tell_time_from)
    return state._replace(announced=announced), Announce(news, tell_time_from)


def due_at(state: State, now: float) -> float:
    phase = state.phase
    seconds: float = HEARTBEAT_SECONDS
    if isinstance(phase, Draining) and not phase.drained_at:
        seconds = min(0.005 + (now - phase.since) / 10, 0.25)
    elif isinstance(phase, Asleep):  # A gate's answer is what wakes it.
        seconds = 0.25
    elif isinstance(phase, Draining | Stopping):
        seconds = 1
    return state.announced.at + seconds


def again(state: State) -> State:
    return state._replace(announced=state.announced._replace(at=0))


def _gist(news: WorldNews) -> tuple[object, ...]:
    """What the gates must hear of at once, if it changes."""
    return news.is_open, news.is_stalled, news.engine, news.is_asleep


def _news(config: Config, state: State, engine: Engine, now: float) -> WorldNews:
    phase, run = state.phase, state.run
    has_crashed = bool(run and run.closed_at)
    news = WorldNews(
        instance=config.instance,
        address=config.address,
        epoch=state.lease.epoch,
        at=now,
        is_open=isinstance(phase, Probation | Serving) and not has_crashed,
        is_stalled=vitals.must_hold_commands(config, state),
        has_crashed=has_crashed,
        engine=_stage(state, engine).value,
        is_replaced=isinstance(phase, Booting) and bool(state.lease.request),
        is_asleep=isinstance(phase, Asleep) or (isinstance(phase, Settling) and phase.ending.was_asleep),
        idle_seconds=now - max(state.used_at, run.opened_at) if run and run.opened_at else 0.0,
        was_used=bool(state.used_at),
    )
    tick = last_tick.of_ended_run(config, run, phase.ending) if run and isinstance(phase, Settling) else None
    if not tick:
        return news
    return replace(news, is_last_tick_known=True, last_tick_from=tick.earliest, last_tick_until=tick.latest)


def _stage(state: State, engine: Engine) -> EngineStage:
    phase = state.phase
    if isinstance(phase, MakingBucket):
        return EngineStage.MAKING_BUCKET
    if isinstance(phase, Booting):
        return EngineStage.STARTING
    if isinstance(phase, Preparing):
        return EngineStage.PREPARING
    if isinstance(phase, Settling | Asleep) and not engine.is_running:
        return EngineStage.ENDED
    return EngineStage.RUNNING
