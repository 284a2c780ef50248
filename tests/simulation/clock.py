import heapq
import itertools
from random import Random

START = 1_800_000_000.0


class BrokenPromiseError(Exception):
    pass


class BeyondPromisesError(Exception):
    """The history has come to a case that the manual lists as not guarded, and ends there."""


class Clock:
    def __init__(self, seed):
        self.now = START
        self.random = Random(seed)
        self._events = []
        self._order = itertools.count()
        self._trace = []

    def at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def after(self, seconds, action, *arguments):
        self.at(self.now + seconds, action, *arguments)

    def run_until(self, end):
        events = self._events
        while events and events[0][0] <= end:
            time, _, action, arguments = heapq.heappop(events)
            self.now = max(self.now, time)
            action(*arguments)
        self.now = end

    def note(self, who, what):
        self._trace.append((self.now, who, what))

    def story(self, lines=0):
        return "\n".join(f"{time - START:7.2f}  {who:<6} {what}" for time, who, what in self._trace[-lines:])
