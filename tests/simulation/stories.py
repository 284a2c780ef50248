"""Histories that a test tells itself, step by step."""

from simulation.engine import Release
from simulation.history import History
from simulation.store import JOURNAL
from worldstack.keeper.formats.journal import Journal
from worldstack.keeper.sidecar.machine.describe import describe

MULTI_SHARD = Release("v1", tick_seconds=0.05, save_ticks=50)
BASIC = Release("v1", tick_seconds=1, save_ticks=50)


class Story(History):
    """A good day's game, which has run long enough for its keeper to know it."""

    def __init__(self, first=MULTI_SHARD, soak_seconds=0, has_second_pod=True, seed=0):
        super().__init__(seed)
        self.releases = [first]
        self.world.soak_seconds = soak_seconds
        self.world.save_seconds = 0.01
        self.world.is_quiet = False
        self.kubernetes.has_second_pod = has_second_pod
        self._begin()
        self.wait(3 * first.interval + 15)

    def wait(self, seconds):
        self._pass(seconds)

    def deploy(self, **changes):
        self._deploy(self._new_release(**changes))

    def suffer(self, kind):
        self._suffer(kind, 10_000)

    @property
    def holder(self):
        return self._holder()

    @property
    def status(self):
        return describe(self.holder.config, self.holder.state, self.clock.now)

    @property
    def last_loss(self):
        return Journal.from_json(self.world.disk.read(JOURNAL)[1]).last_loss

    def seconds_until(self, condition, step=0.1):
        began = self.clock.now
        while not condition():
            assert self.clock.now - began < 2000, self.clock.story(30)
            self.wait(step)
        return self.clock.now - began
