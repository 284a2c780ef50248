"""What tasks say of the lease."""

from dataclasses import replace

from worldstack.keeper.formats.lease import Lease
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.pace import Pace

_SOAKED_BUILDS = 10


class ReplacedError(Exception):
    """The lease is no longer this pod's."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease


def promoted(lease: Lease, config: Config, pace: Pace) -> Lease:
    """With this pod's release as the proven one, and its pace if that has been measured."""
    lease = replace(
        lease,
        release=config.release,
        is_on_probation=False,
        fallback="",
        fallback_prefix="",
        request="",
        lost_seconds=0,
    )
    if not pace.is_measured:
        return lease
    return replace(
        lease,
        tick_seconds=pace.shortest_tick,
        save_ticks=pace.save_ticks,
        configured_save_ticks=config.configured_save_ticks,
        measured_release=config.release,
    )


def with_soaked_build(lease: Lease, config: Config) -> Lease:
    builds = [each for each in lease.soaked.split() if each != config.build]
    return replace(lease, soaked=" ".join([*builds, config.build][-_SOAKED_BUILDS:]))
