"""Pausing an engine whose node may have been given up for lost, until its keeper knows that it has the lease.

A pause loses nothing. Without it, the engine of a node that comes back could save, or answer, before it is killed.
"""

from worldstack.keeper.formats.subjects import HEARTBEAT_SECONDS, RECONNECT_SECONDS, SILENCE_SECONDS
from worldstack.keeper.sidecar.machine.actions import Next, Renew
from worldstack.keeper.sidecar.machine.observations import Fault, Observation, Probed, Renewed, Result, TaskFailed
from worldstack.keeper.sidecar.machine.states import (
    Booting,
    Contact,
    Draining,
    Paused,
    Probation,
    Serving,
    State,
    Stopping,
)

TAKEOVER_SECONDS = 30
"""No pod takes a world from a holder that may have been running it more recently than this."""
PROBE_SECONDS = 2
_ISOLATED_SECONDS = 15
_SILENT_PROBES = 3
_RETRY_SECONDS = 0.5


def after_probe(contact: Contact, probed: Probed, now: float) -> Contact:
    if probed.has_answered:
        return contact._replace(at=now, has_heard_api_server=True, silent_probes=0)
    return contact._replace(silent_probes=contact.silent_probes + 1)


def with_one_more_probe(contact: Contact) -> Contact:
    """Probes that were silent a while ago do not show that the node is cut off now."""
    return contact._replace(silent_probes=min(contact.silent_probes, _SILENT_PROBES - 1))


def after_result(contact: Contact, result: Result, now: float) -> Contact:
    if not isinstance(result, TaskFailed):
        return contact._replace(at=now, store_error="", silent_probes=0)
    contact = contact._replace(troubled_at=now, store_error=result.message)
    return contact if result.fault is Fault.STORE_AWAY else contact._replace(at=now, silent_probes=0)


def wants_probe(state: State, now: float) -> bool:
    """The API server is probed until it first answers, which a NetworkPolicy may never let it do.

    After that, it is probed only while the store does not answer.
    """
    contact = state.contact
    if not contact.has_heard_api_server:
        return now - contact.probed_at > HEARTBEAT_SECONDS - 1
    return now - contact.probed_at > PROBE_SECONDS and now - contact.at > HEARTBEAT_SECONDS + 1


def was_frozen(state: State, now: float) -> bool:
    """The machine was frozen, or its clock was set."""
    return bool(state.stepped_at) and not -1 < now - state.stepped_at < SILENCE_SECONDS


def pause_if_in_doubt(state: State, now: float) -> State:
    """Pauses the engine if its machine was frozen, or if both the store and the API server have long been silent."""
    contact, phase = state.contact, state.phase
    # A policy may keep a pod from the API server for good. A booting engine has no players who would mind a pause.
    does_silence_count = contact.has_heard_api_server or isinstance(phase, Booting)
    if was_frozen(state, now):
        away_since = min(contact.at, now)
    elif does_silence_count and contact.silent_probes >= _SILENT_PROBES and now - contact.at > _ISOLATED_SECONDS:
        away_since = contact.at
    else:
        return state
    # The gates may have let requests through meanwhile.
    if isinstance(phase, Draining):
        phase = Probation() if state.run and state.run.is_on_probation else Serving(phase.attempt)
    elif isinstance(phase, Stopping):
        phase = phase._replace(drained_at=0, is_saved=False)
    if isinstance(phase, Booting | Probation | Serving | Stopping):
        return state._replace(phase=Paused(phase, now, away_since))
    if isinstance(phase, Paused) and was_frozen(state, now):
        return state._replace(phase=phase._replace(since=now))
    return state


def paused(state: State, phase: Paused, seen: Observation) -> Next:
    now, result = seen.now, seen.result
    is_back_in_time = phase.since < state.contact.at < phase.away_since + TAKEOVER_SECONDS - HEARTBEAT_SECONDS
    if isinstance(result, Renewed) and result.lease:
        state = state._replace(lease=result.lease)
    elif isinstance(result, Renewed):
        phase = phase._replace(lease_gone_since=phase.lease_gone_since or now)
    if is_back_in_time or (isinstance(result, Renewed) and result.lease and phase.since < now):
        return Next(state._replace(phase=phase.before, contact=state.contact._replace(troubled_at=now)))
    state = state._replace(phase=phase)
    if result is not None:
        return Next(state, wake_at=now + _RETRY_SECONDS)
    # If the store was lost meanwhile, a pod that took over must have the time to write its own lease again.
    has_waited = bool(phase.lease_gone_since) and now - phase.lease_gone_since > RECONNECT_SECONDS
    return Next(state, Renew(state.lease, even_if_gone=has_waited), now + PROBE_SECONDS)
