"""A keeper's tasks on a store in memory, one at a time, with a clock that the test moves."""

from types import SimpleNamespace

from simulation.store import SimulatedHost
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.lease import Lease
from worldstack.keeper.formats.snapshot import Snapshot
from worldstack.keeper.sidecar.machine import boot, runs
from worldstack.keeper.sidecar.machine.actions import Look, Prepare, Settle
from worldstack.keeper.sidecar.machine.config import Config
from worldstack.keeper.sidecar.machine.observations import Engine, Observation, Prepared
from worldstack.keeper.sidecar.machine.pace import Pace
from worldstack.keeper.sidecar.machine.states import Contact, Ending, Outcome, Preparing, Run, Serving, State
from worldstack.keeper.sidecar.tasks.context import Context
from worldstack.keeper.sidecar.tasks.perform import perform
from worldstack.keeper.store.leases import StoredLease

CONFIG = Config(
    instance="game",
    pod="new",
    prefix="west",
    address="10.0.0.2",
    release="v1",
    build="b1",
    has_gate=True,
    boot_timeout=15,
    grace_period=30,
    configured_save_ticks=10,
    shrink_limit=0.5,
    is_quiet=False,
)
LEASE = Lease(2, "new", release="v1", tick_seconds=1.0, save_ticks=50, measured_release="v1")
SAVED = Snapshot("good", 500, 1000, revision="1", stamp=1000)
RUN = Run(1, 900, SAVED, "organization", {}, False, Pace(1, 50, 500, 1000, 1, 2), SAVED, opened_at=901)
SERVING = State(Serving(), LEASE, RUN, contact=Contact(1000, has_heard_api_server=True), looked_at=1000)
RUNNING = Engine(container=1, is_container_up=True, is_ready=True, run=1, is_listening=True, has_begun_loop=True)
_NETWORK = SimpleNamespace(deployment=lambda: "here", is_there=lambda peer: True, nudge=lambda peer: None)


class Keeper:
    """That of a pod which has just been passed the lease, perhaps by one that would take the world back."""

    def __init__(self, store, image="v1", fallback="", recover=None):
        self.clock, self.config = SimpleNamespace(now=1000), CONFIG._replace(release=image)
        self.host = SimulatedHost(self.clock)
        repository = CheckpointRepository(store, "game", keep=12, host=self.host)
        self._context = Context(self.config, repository, _NETWORK, lambda: image, recover)
        leases = StoredLease(store, "game")
        leases.read(Lease())
        self.state = State(lease=leases.write(Lease(1, "new", "here", fallback)))

    def prepare(self):
        """Returns the task's result."""
        result = perform(self._context, Prepare(self.state.lease, has_made_bucket=False))
        if isinstance(result, Prepared):
            self.state = boot.preparing(self.config, self.state, Preparing(0), self._seen(result)).state
        return result

    def look(self):
        """Returns the verdict so far, and the move if this look found one."""
        looked = perform(self._context, Look(self.state.lease, self.state.run, may_reclaim=False))
        self.state = runs.after_look(self.config, self.state, looked, self._seen(looked))
        return self.state.run.verdict, looked.move

    def settle(self, **ending):
        return perform(self._context, Settle(self.state.lease, self.state.run, Ending(1000, **ending), None, False))

    def fail(self):
        return self.settle(failure="exited.", outcome=Outcome.REJECTED)

    def _seen(self, result):
        return Observation(self.clock.now, Engine(is_listening=True), result=result)


def booted(store, image="v1", fallback=""):
    keeper = Keeper(store, image, fallback)
    result = keeper.prepare()
    assert isinstance(result, Prepared), result
    keeper.given = result.given
    return keeper
