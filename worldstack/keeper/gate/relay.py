"""Listening for the commands between shards, in one gate at a time, so that none is lost while its world is away."""

import asyncio
import json
import secrets
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from worldstack.keeper.formats.announcements import WorldNews
from worldstack.keeper.formats.gate import FINAL_SAVE_SECONDS
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.gate.command_router import CommandRouter
from worldstack.keeper.gate.election import GREETING_SECONDS, SILENCE_SECONDS, Election, Greeting
from worldstack.keeper.gate.kept_commands import Limits
from worldstack.keeper.gate.ordered_nats import Interest, Message, OrderedNats
from worldstack.keeper.gate.sleepers import Sleepers
from worldstack.keeper.reporting.metrics import Sample
from worldstack.keeper.reporting.paging import say
from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.nats_connection import FAULTS

_INBOX = "_INBOX.worldstack-relay"
_POLL_SECONDS = 0.005
_RETRY_SECONDS = 0.1
_MEETING_SECONDS = 0.2
"""For the other gates to answer a greeting."""
_LAST_PINGS_SECONDS = 0.5
_LEAVING_SECONDS = 5


class Relay:
    def __init__(self, variables: Mapping[str, str], subjects: Subjects, limits: Limits, sleepers: Sleepers) -> None:
        self._subjects = subjects
        self._limits = limits
        self._sleepers = sleepers
        self._nats = OrderedNats(variables, self._on_message)
        self._election = Election(secrets.token_hex(8), time.time())
        self._inbox = f"{_INBOX}.{self._election.own.gate}"
        self._router = CommandRouter(self._nats, self._inbox, subjects, limits, sleepers)
        self._deployment = subjects.deployment()
        self._loop = asyncio.new_event_loop()
        self._in_round = asyncio.Lock()
        self._peer_changed = asyncio.Event()
        self._sequence = 0
        """Of the last command that any gate has heard. It is a Lamport clock that never lags the time of day."""

    @property
    def is_listening(self) -> bool:
        return self._election.own.is_listening

    def start(self) -> None:
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        if self._limits.commands:
            asyncio.run_coroutine_threadsafe(self._run(), self._loop)

    def leave(self) -> None:
        asyncio.run_coroutine_threadsafe(self._leave(), self._loop).result()

    def has_commands(self, instance: str) -> bool:
        return self._router.has_commands(instance)

    def commanded(self) -> set[str]:
        """The instances for which a command waits that should wake them."""
        wanted = set()
        for instance, commands in self._router.by_instance():
            if any(each.name not in self._sleepers.slept_through(instance) for each in commands.waiting()):
                wanted.add(instance)
        return wanted

    def metrics(self) -> list[Sample]:
        counts = Counter[tuple[str, str]]()
        for instance in self._sleepers.instances():  # Prometheus sees no increase in a series that is new.
            counts["shard_commands_dropped_total", instance] = self._election.dropped_by_others[instance]
        for instance, commands in self._router.by_instance():
            counts["shard_commands_waiting", instance] += len(commands.waiting())
            counts["shard_commands_delivered_total", instance] += commands.delivered
            counts["shard_commands_dropped_total", instance] += commands.dropped
        return [(name, instance, count) for (name, instance), count in counts.items()]

    # Choosing whether to listen.

    async def _run(self) -> None:
        while True:
            try:
                self._peer_changed.clear()
                await self._round()
                with suppress(asyncio.TimeoutError):  # The next greeting is due.
                    await asyncio.wait_for(self._peer_changed.wait(), GREETING_SECONDS)
            except (*FAULTS, StoreError):  # NATS is away, which the keepers report.
                await asyncio.sleep(_RETRY_SECONDS)
            except Exception:  # noqa: BLE001 A relay that stopped would leave its subscriptions silent.
                traceback.print_exc()
                await asyncio.sleep(GREETING_SECONDS)

    async def _round(self) -> None:
        async with self._in_round:
            self._deployment = self._subjects.deployment()
            is_new_connection = not self._nats.is_connected
            if is_new_connection:
                await self._nats.connect()
            if is_new_connection or self._election.may_have_been_replaced(time.monotonic()):
                self._election.stand_back(time.monotonic())
                await self._subscribe_and_greet()
                await asyncio.sleep(_MEETING_SECONDS)
            was_listening = self.is_listening
            self._election.decide(time.monotonic())
            if self.is_listening and not was_listening:
                self._router.on_listening(time.monotonic())
            await self._subscribe_and_greet()
            if not self.is_listening:
                await self._pass_commands_on()

    async def _subscribe_and_greet(self) -> None:
        subjects = self._subjects
        always = (f"{self._inbox}.>", subjects.worlds, subjects.relays, subjects.sequence)
        interests = {Interest(each) for each in always}
        if self.is_listening:
            group = f"worldstack-{self._election.own.group}"
            interests |= {Interest(subjects.times), Interest(f"{subjects.passed_commands}.>", group)}
            interests |= {Interest(each, group) for each in self._router.command_subjects()}
        await self._nats.subscribe_only(interests)
        greeted_at = time.monotonic()
        self._greet()
        await self._nats.flush()
        self._election.confirm(greeted_at)

    def _greet(self) -> None:
        dropped = Counter(self._election.dropped_by_others)
        for instance, commands in self._router.by_instance():
            dropped[instance] += commands.dropped + len(commands.waiting())
        greeting = replace(self._election.own, dropped_if_gone=dict(+dropped))
        self._tell_sequence()
        self._nats.publish(self._subjects.relays, json.dumps(vars(greeting)).encode())

    def _tell_sequence(self) -> None:
        self._nats.publish(self._subjects.sequence, b"%d" % self._sequence)

    async def _pass_commands_on(self) -> None:
        """Those of each world go once its last pings have results, so a frozen world holds no other up."""
        deadline = time.monotonic() + _LAST_PINGS_SECONDS
        while self._router.remembers_any() and self._election.has_elder():
            if self._router.pass_on(awaits_pings=time.monotonic() < deadline):
                self._greet()
                await self._nats.flush()
            else:
                await asyncio.sleep(_POLL_SECONDS)

    async def _leave(self) -> None:
        """It sees a handover through. What it has kept can go to another gate, but what is still in doubt cannot."""
        await _while_true(self._router.remembers_any, _LEAVING_SECONDS)
        await _while_true(self._router.awaits_last_tick, FINAL_SAVE_SECONDS)
        self._election.leave()
        if self._election.peers:
            self._greet()
            await _while_true(lambda: not self._election.has_elder(), SILENCE_SECONDS)
            with suppress(*FAULTS, StoreError):  # Then no other gate can be given anything.
                await self._round()
        for instance, commands in self._router.by_instance():
            if commands.waiting():
                say(f"{len(commands.waiting())} commands for {instance} are dropped: no other gate can keep them")

    # What it hears.

    def _on_message(self, message: Message) -> None:
        now = time.monotonic()
        subjects = self._subjects
        try:
            if message.subject.startswith(self._inbox):
                self._router.on_result(message, now)
            elif message.subject == subjects.sequence:
                self._sequence = max(self._sequence, int(message.body))
            elif message.subject == subjects.times:
                self._router.on_time(json.loads(message.body), now)
            elif message.subject == subjects.worlds:
                self._on_news(WorldNews.from_fields(json.loads(message.body)), now)
            elif message.subject == subjects.relays:
                self._on_greeting(Greeting.from_fields(json.loads(message.body)), now)
            elif message.subject.startswith(subjects.passed_commands):
                self._router.on_passed_command(message, now)
            else:
                self._on_command(message, now)
        except Exception:  # noqa: BLE001 The library would stop reading, and leave its subscriptions silent.
            traceback.print_exc()

    def _on_news(self, news: WorldNews, now: float) -> None:
        if news.deployment == self._deployment:
            self._router.on_news(news, now)

    def _on_greeting(self, greeting: Greeting, now: float) -> None:
        known = self._election.peers.get(greeting.gate)
        if not known or (known.greeting.is_listening and not greeting.is_listening):
            self._greet()
        if not known or known.greeting.role != greeting.role:
            self._peer_changed.set()
        self._election.hear(greeting, now)

    def _on_command(self, message: Message, now: float) -> None:
        if message.reply.startswith(_INBOX):  # Another gate delivers it, and answers for it.
            return
        if self._election.may_have_been_replaced(now):
            self._router.on_command_while_replaced(message, now)
            return
        self._sequence = max(self._sequence + 1, time.time_ns())
        if self._election.peers:
            # The sender's next command may go to a gate that is taking over. This goes out before our answer does.
            self._tell_sequence()
        self._router.on_command(message, self._sequence, now)


async def _while_true(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
