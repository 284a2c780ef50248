"""One game instance and all that surrounds it."""

import itertools
from random import Random

from simulation.gate import Gate
from simulation.kubernetes import Kubernetes
from simulation.promises import Promises
from simulation.shard_commands import Sender
from simulation.store import SNAPSHOT, Disk

_MARK = b"<world>"


class World:
    def __init__(self, clock, seed):
        random = clock.random
        self.clock = clock
        self.disk = Disk()
        self.gates = []
        self.is_quiet = random.random() < 0.15
        self.has_streams = random.random() < 0.5
        self.save_seconds = random.choice([0.01, 0.01, 0.1, 1.2])
        self.slowness = 1
        self.tick_work = 0
        self.size = 100
        self.is_nats_up = True
        self.does_nats_refuse = False
        self.is_api_server_up = True
        self.kubernetes = Kubernetes(self, has_second_pod=random.random() < 0.9)
        self.soak_seconds = random.choice([0, 0, 30])
        self.promises = Promises(self)
        self.random = Random(-seed)
        """For other shards and for sleep, so that a history without them does not depend on their models."""
        self.has_other_shards = self.random.random() < 0.3
        self.sleep_after = 15 if self.random.random() < 0.25 else 0
        self.do_players_send = True
        self.do_shards_send = False
        self.used_at = 0
        self.on_drowsiness = lambda: None
        self.sender = Sender(self)
        self._saves = []
        self._gate_names = (f"gate{number}" for number in itertools.count(1))

    def add_gate(self):
        gate = Gate(self, next(self._gate_names))
        self.gates.append(gate)
        return gate

    def listening_gate(self):
        return next((gate for gate in self.gates if gate.reaches_nats()), None)

    def send_commands(self):
        """Players send all the time. The models call this at the moments when one more command matters most."""
        for gate in self.gates:
            gate.send_command()
        if self.do_shards_send and self.random.random() < 0.3:
            self.sender.send_around_now()

    def is_nats_silent(self, pod):
        """Whether a call to it waits for its time limit, and is not refused at once."""
        return not pod.reaches_nats() and not (self.does_nats_refuse and pod.is_reachable())

    def bytes_of(self, saved):
        self._saves.append(saved)
        return (_MARK + b"%08d" % (len(self._saves) - 1)).ljust(self.size)

    def saved(self):
        """What an engine would restore now."""
        _, found, rest = self.disk.read(SNAPSHOT)[1].partition(_MARK)
        return self._saves[int(rest[:8])] if found else None
