"""What the keepers may say of a world's health, and of a release."""

from simulation.clock import BrokenPromiseError
from worldstack.keeper.sidecar.machine import vitals
from worldstack.keeper.sidecar.machine.describe import describe

_SLOWING_FAULTS = ("stall", "behind", "freeze")
_MEMORY_SECONDS = 60
"""With two save intervals, how long a fault that has ended may still show."""


def check_verdicts(world):
    for pod in world.kubernetes.pods:
        if pod.is_keeper_up and pod.is_reachable() and not pod.release.flaw:
            status = describe(pod.config, pod.state, world.clock.now)
            if pod.release.tick_work:
                _check_slow_release(world, pod, status)
            else:
                _check_good_release(world, pod, status)


def _check_slow_release(world, pod, status):
    """One that follows a slow one may pass, and so may one that had no release to replace."""
    soak = pod.state.soak
    if soak and soak.earlier_slowness < 2 and soak.earlier_tick_seconds < 2 * pod.release.tick_seconds:
        pod.must_fail_soak = True
    if status.is_proven and pod.must_fail_soak and not world.promises.faults:
        raise BrokenPromiseError(f"a bad release was accepted: {pod.name} cannot keep its rate")


def _check_good_release(world, pod, status):
    now = world.clock.now
    since = now - _MEMORY_SECONDS - 2 * pod.release.interval
    may_be_slow = world.promises.has_suffered(pod, since, now, *_SLOWING_FAULTS)
    if vitals.must_hold_commands(pod.config, pod.state) and not may_be_slow:
        raise BrokenPromiseError(f"a healthy world was stopped: {pod.name} took its engine for stalled")

    is_slowed_by_its_saves = world.save_seconds > pod.release.interval
    # Any fault may keep a rate that was slow from being measured again.
    was_slow = world.promises.has_suffered(pod, pod.made_at, now, *_SLOWING_FAULTS)
    may_still_seem_slow = was_slow and world.promises.has_suffered(pod, since, now)
    # A world that was slow must get well under the limit, and long saves may keep it from that.
    is_kept_slow_by_its_saves = was_slow and world.save_seconds > 0.7 * pod.release.interval
    if status.tick_trouble and not (may_still_seem_slow or is_slowed_by_its_saves or is_kept_slow_by_its_saves):
        raise BrokenPromiseError(f"a healthy world was called sick: {pod.name} {status.tick_trouble}")
    if (status.save_trouble or status.crash_trouble or status.has_failed_soak) and not world.promises.faults:
        trouble = status.save_trouble or status.crash_trouble or status.failure
        raise BrokenPromiseError(f"a healthy world was called sick: {pod.name} {trouble}")
