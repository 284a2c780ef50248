"""The Deployment's controller, and what Kubernetes does about a node that is silent."""

import itertools

from simulation.pod import Pod

_MIN_READY_SECONDS = 2
_NODE_SECONDS = 40
_EVICTION_SECONDS = 45


class Kubernetes:
    def __init__(self, world, has_second_pod):
        self.world = world
        self.clock = world.clock
        self.has_second_pod = has_second_pod
        self.pods = []
        self.wanted = None
        self.replicas = 1
        self.replica_sets = []
        """The releases that are to have a pod, oldest first."""
        self._names = (f"pod{number}" for number in itertools.count(1))
        self._endpoints = []

    def deploy(self, release):
        self.wanted = release
        self.look_soon()

    def delete(self, pod):
        pod.delete()
        self.look_soon()

    def scale(self, replicas):
        if replicas != self.replicas:
            self.clock.note("", f"SCALE to {replicas}")
            self.replicas = replicas
            self.look()
            self.look_soon()

    def count_pods(self):
        """Those that have an address."""
        return sum(bool(pod.facts.container) for pod in self.pods if not pod.is_gone)

    def scale_down(self, release):
        self.replica_sets.remove(release)
        for pod in self.living():
            if pod.release is release:
                self.delete(pod)

    def remove(self, pod):
        self.pods.remove(pod)
        self.look_soon()

    def living(self):
        return [pod for pod in self.pods if not pod.is_terminating]

    def endpoints(self):
        if self.world.is_api_server_up:
            self._endpoints = [pod for pod in self.living() if self._is_ready(pod)]
        return self._endpoints

    def is_settled(self):
        return [pod.release for pod in self.living()] == [self.wanted] and self._is_available(self.wanted)

    def look_soon(self):
        self.clock.after(0.2, self.look)
        self.clock.after(_MIN_READY_SECONDS + 0.2, self.look)

    def look_after_losing_a_node(self):
        self.clock.after(_EVICTION_SECONDS + 0.1, self.look)

    def look(self):
        if not self.world.is_api_server_up:
            return
        for pod in self.living():
            if self._away_seconds(pod) > _EVICTION_SECONDS:
                self.clock.note(pod.name, "is evicted from its silent node")
                self.delete(pod)
        if not self.replicas:
            for release in list(self.replica_sets):
                self.scale_down(release)
        elif self.has_second_pod:
            self._roll()
        else:
            self._recreate()
        for release in self.replica_sets:
            if not any(pod.release is release for pod in self.living()):
                pod = Pod(self.world, next(self._names), release)
                self.pods.append(pod)
                self.clock.note(pod.name, f"is made, of {release.name}")

    def _roll(self):
        """With maxSurge 1 and maxUnavailable 0. Old pods that are not available go first."""
        old = [each for each in self.replica_sets if each is not self.wanted]
        is_new_there = self.wanted in self.replica_sets
        if old and len(self.replica_sets) > 1 and (not is_new_there or self._is_available(self.wanted)):
            self.scale_down(min(old, key=self._is_available))
        if not is_new_there:
            self.replica_sets.append(self.wanted)

    def _recreate(self):
        for release in [each for each in self.replica_sets if each is not self.wanted]:
            self.scale_down(release)
        if not self.replica_sets and not any(pod.is_reachable() for pod in self.pods):
            self.replica_sets.append(self.wanted)

    def _is_available(self, release):
        pods = [pod for pod in self.living() if pod.release is release and self._is_ready(pod)]
        return any(self.clock.now - pod.ready_since >= _MIN_READY_SECONDS for pod in pods)

    def _is_ready(self, pod):
        away_seconds = self._away_seconds(pod)
        return (pod.facts.is_ready if away_seconds else pod.is_ready()) and away_seconds < _NODE_SECONDS

    def _away_seconds(self, pod):
        return self.clock.now - pod.away_since if pod.away_since else 0
