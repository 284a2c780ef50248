"""Players who each send a new command every tenth of a second, and never repeat one."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from support.waiting import eventually

_names = itertools.count()


@dataclass
class Outcome:
    acknowledged: list = field(default_factory=list)
    failed: list = field(default_factory=list)
    times: list = field(default_factory=list)
    failure_times: list = field(default_factory=list)
    loss_times: list = field(default_factory=list)
    """When each lost command was acknowledged."""
    lost: int = 0
    doubled: int = 0
    missed: list = field(default_factory=list)
    """The players of whom another shard should have been told, and was not."""

    @property
    def longest_pause(self):
        return max(later - earlier for earlier, later in itertools.pairwise(sorted(self.times)))

    @property
    def faults(self):
        return {"failed": self.failed[:3], "lost": self.lost, "doubled": self.doubled}


NO_FAULTS = Outcome().faults


@contextmanager
def under_load(player, players=2):
    """Gives the outcome, which is complete once the block has ended."""
    outcome = Outcome()
    done = threading.Event()
    acknowledged_at = {}

    def send(client):
        name = f"p{next(_names)}"
        try:
            client.send_once("join", name)
        except (AssertionError, OSError) as error:
            outcome.failed.append(str(error))
            outcome.failure_times.append(time.monotonic())
            return
        acknowledged_at[name] = time.monotonic()
        outcome.acknowledged.append(name)
        outcome.times.append(acknowledged_at[name])

    def play():
        with player.staying_connected() as client:
            while not done.wait(0.1):
                send(client)

    def await_more_replies():
        before = len(outcome.times)
        eventually(lambda: len(outcome.times) > before + players)

    player.join(f"first{next(_names)}")
    with ThreadPoolExecutor(players) as pool:
        playing = [pool.submit(play) for _ in range(players)]
        try:
            await_more_replies()
            yield outcome
            await_more_replies()
        finally:
            done.set()
    for each in playing:
        each.result()
    player.join(f"last{next(_names)}")
    found = player.players()
    outcome.loss_times = sorted(acknowledged_at[name] for name in set(outcome.acknowledged) - set(found))
    outcome.lost = len(outcome.loss_times)
    outcome.doubled = len(found) - len(set(found))


@contextmanager
def falling_behind(player):
    """Gives the world more work than there is time for, so each tick is longer than the last. It costs no CPU."""
    done = threading.Event()

    def overwork():
        last = time.monotonic()
        while not done.wait(0.1):
            now = time.monotonic()
            # The cap keeps a request that the gate has held from being followed by one long stall.
            seconds = min(1.2 * (now - last), 0.5)
            last = now
            player.send_once("stall", f"{seconds:.3f}s")

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(overwork)
        try:
            first = player.tick()
            eventually(lambda: player.tick() > first + 10)
            yield
        finally:
            done.set()
    working.result()
