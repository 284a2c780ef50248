"""Listening for the commands between shards, so that none is lost while its world is away."""

import asyncio
import json
import math
import secrets
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from worldstack.keeper.formats.announcements import WorldNews
from worldstack.keeper.formats.protobuf import delimited_field
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.gate.command_queue import Command, Memory
from worldstack.keeper.gate.election import GREETING_SECONDS, SILENCE_SECONDS, Election, Greeting
from worldstack.keeper.gate.kept_commands import KeptCommands, Limits
from worldstack.keeper.gate.ordered_nats import Interest, Message, OrderedNats
from worldstack.keeper.gate.orders import is_closed
from worldstack.keeper.gate.sleepers import Sleepers
from worldstack.keeper.reporting.metrics import Sample
from worldstack.keeper.reporting.paging import say
from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.nats_connection import FAULTS

_INBOX = "_INBOX.worldstack-relay"
_RETRY_SECONDS = 0.1
_MEETING_SECONDS = 0.2
"""For the other gates to answer a greeting."""
_LEAVING_SECONDS = 5
_UNAVAILABLE = b"\x08\x0e"
"""The code in a google.rpc.Status."""


class _World(NamedTuple):
    news: WorldNews
    heard_at: float


class Relay:
    def __init__(self, variables: Mapping[str, str], subjects: Subjects, limits: Limits, sleepers: Sleepers) -> None:
        self._subjects = subjects
        self._limits = limits
        self._sleepers = sleepers
        self._nats = OrderedNats(variables, self._on_message)
        self._election = Election(secrets.token_hex(8), time.time())
        self._inbox = f"{_INBOX}.{self._election.own.gate}"
        self._deployment = subjects.deployment()
        self._loop = asyncio.new_event_loop()
        self._in_round = asyncio.Lock()
        self._memory = Memory()
        self._worlds: dict[str, _World] = {}
        self._instances: dict[str, str] = {}
        """By the address that we listen at."""
        self._commands: dict[str, KeptCommands] = {}
        """By address, once that has been sent a command."""
        self._timers: dict[str, asyncio.TimerHandle] = {}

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
        return any(each in self._commands for each in self._subjects.engine_addresses(instance))

    def commanded(self) -> set[str]:
        """The instances for which a command waits that should wake them."""
        wanted = set()
        for instance, commands in self._by_instance():
            if any(each.name not in self._sleepers.slept_through(instance) for each in commands.waiting()):
                wanted.add(instance)
        return wanted

    def metrics(self) -> list[Sample]:
        counts = Counter[tuple[str, str]]()
        for instance in self._sleepers.instances():  # Prometheus sees no increase in a series that is new.
            counts["shard_commands_dropped_total", instance] = self._election.dropped_by_others[instance]
        for instance, commands in self._by_instance():
            counts["shard_commands_waiting", instance] += len(commands.waiting())
            counts["shard_commands_delivered_total", instance] += commands.delivered
            counts["shard_commands_dropped_total", instance] += commands.dropped
        return [(name, instance, count) for (name, instance), count in counts.items()]

    def _by_instance(self) -> Iterator[tuple[str, KeptCommands]]:
        for address, commands in list(self._commands.items()):
            yield self._instances[address], commands

    # What KeptCommands speaks through.

    def ping(self, address: str, number: int) -> None:
        self._nats.publish(f"{address}.ping", reply=f"{self._inbox}.ping.{number}.{address}")

    def deliver(self, address: str, command: Command) -> None:
        reply = f"{self._inbox}.delivery.{command.number}.{address}"
        self._nats.publish(f"{address}.command.{command.name}", command.body, reply)

    def answer(self, reply: str, refusal: str = "") -> None:
        """An empty worldengine.micro.v1.Response says that all is well."""
        body = delimited_field(3, _UNAVAILABLE + delimited_field(2, refusal.encode())) if refusal else b""
        self._nats.publish(reply, body)

    # Choosing whether to listen.

    async def _run(self) -> None:
        while True:
            try:
                await self._round()
                await asyncio.sleep(GREETING_SECONDS)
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
                for commands in self._commands.values():
                    commands.on_listening(time.monotonic())
            await self._subscribe_and_greet()
            if not self.is_listening:
                await self._pass_commands_on()

    async def _subscribe_and_greet(self) -> None:
        subjects = self._subjects
        interests = {Interest(each) for each in (f"{self._inbox}.>", subjects.worlds, subjects.relays)}
        if self.is_listening:
            group = f"worldstack-{self._election.own.group}"
            interests |= {Interest(subjects.times), Interest(f"{subjects.passed_commands}.>", group)}
            for instance in self._sleepers.instances():
                for address in subjects.engine_addresses(instance):
                    self._instances[address] = instance
                    interests.add(Interest(f"{address}.command.>", group))
        await self._nats.subscribe_only(interests)
        greeted_at = time.monotonic()
        self._greet()
        await self._nats.flush()
        self._election.confirm(greeted_at)

    def _greet(self) -> None:
        dropped = Counter(self._election.dropped_by_others)
        for instance, commands in self._by_instance():
            dropped[instance] += commands.dropped + len(commands.waiting())
        greeting = replace(self._election.own, dropped_if_gone=dict(+dropped))
        self._nats.publish(self._subjects.relays, json.dumps(vars(greeting)).encode())

    async def _pass_commands_on(self) -> None:
        if not any(each.remembered for each in self._commands.values()):
            return
        await asyncio.sleep(_RETRY_SECONDS)  # For the last pings' results.
        for address, commands in self._commands.items():
            for command in commands.give_up():
                age = round((time.monotonic() - command.heard_at) * 1e6)
                subject = f"{self._subjects.passed_commands}.{age}.{address}.command.{command.name}"
                self._nats.publish(subject, command.body)
        self._greet()
        await self._nats.flush()

    async def _leave(self) -> None:
        """A handover that is under way is seen through, if that does not take long."""
        await _while_true(lambda: any(each.remembered for each in self._commands.values()), _LEAVING_SECONDS)
        self._election.leave()
        if self._election.peers:
            self._greet()
            await _while_true(lambda: not self._election.has_elder(), SILENCE_SECONDS)
            with suppress(*FAULTS, StoreError):  # Then no other gate can be given anything.
                await self._round()
        for instance, commands in self._by_instance():
            if commands.waiting():
                say(f"{len(commands.waiting())} commands for {instance} are dropped: no other gate can keep them")

    # What it hears.

    def _on_message(self, message: Message) -> None:
        now = time.monotonic()
        subjects = self._subjects
        try:
            if message.subject.startswith(self._inbox):
                self._on_result(message, now)
            elif message.subject == subjects.times:
                self._on_time(json.loads(message.body), now)
            elif message.subject == subjects.worlds:
                self._on_news(WorldNews.from_fields(json.loads(message.body)), now)
            elif message.subject == subjects.relays:
                self._on_greeting(Greeting.from_fields(json.loads(message.body)), now)
            elif message.subject.startswith(subjects.passed_commands):
                self._on_passed_command(message, now)
            else:
                self._on_command(message, now)
        except Exception:  # noqa: BLE001 The library would stop reading, and leave its subscriptions silent.
            traceback.print_exc()

    def _on_greeting(self, greeting: Greeting, now: float) -> None:
        known = self._election.peers.get(greeting.gate)
        if not known or (known.greeting.is_listening and not greeting.is_listening):
            self._greet()
        self._election.hear(greeting, now)

    def _on_command(self, message: Message, now: float) -> None:
        address, name = self._split(message.subject)
        instance = self._instances[address]
        if message.reply.startswith(_INBOX):  # Another gate delivers it, and answers for it.
            return
        if self._election.may_have_been_replaced(now):
            self._on_command_while_replaced(address, message.reply, now)
            return
        if name not in self._sleepers.slept_through(instance):
            self._sleepers.note_use(instance, now)
        elif self._sleepers.is_asleep(instance, now):
            if message.reply:
                self.answer(message.reply, f"worldstack: {instance} is asleep, and {name} does not wake it")
            return
        self._commands_of(address, now).on_command(Command(name, message.body, message.reply, now), now)
        self._plan(address, now)

    def _on_command_while_replaced(self, address: str, reply: str, now: float) -> None:
        """Another gate may have heard it too, so this one must not keep it."""
        world = self._worlds.get(self._instances[address])
        if not (world and world.news.is_open):
            self._commands_of(address, now).dropped += 1
        if reply:
            self.answer(reply)

    def _on_passed_command(self, message: Message, now: float) -> None:
        age, _, subject = message.subject.removeprefix(f"{self._subjects.passed_commands}.").partition(".")
        address, name = self._split(subject)
        self._commands_of(address, now).on_passed_command(Command(name, message.body, "", now - int(age) / 1e6))
        self._plan(address, now)

    def _split(self, subject: str) -> tuple[str, str]:
        """Into an engine's address and a command's name. A project or an instance may be called `command` too."""
        end = subject.index(".command.")
        while subject[:end] not in self._instances:
            end = subject.index(".command.", end + 1)
        return subject[:end], subject[end:].removeprefix(".command.")

    def _commands_of(self, address: str, now: float) -> KeptCommands:
        if address not in self._commands:
            self._commands[address] = KeptCommands(address, self, self._limits, self._memory)
            world = self._worlds.get(self._instances[address])
            if world:
                self._commands[address].on_news(world.news, now)
        return self._commands[address]

    def _on_result(self, message: Message, now: float) -> None:
        kind, number, address = message.subject.removeprefix(f"{self._inbox}.").split(".", 2)
        if kind == "ping":
            self._commands[address].on_ping_result(int(number), not message.is_no_responders, now)
        elif message.is_no_responders:
            self._commands[address].on_undelivered(int(number))
        self._plan(address, now)

    def _on_news(self, news: WorldNews, now: float) -> None:
        known = self._worlds.get(news.instance)
        if news.deployment != self._deployment or not self._sleepers.knows(news.instance):
            return
        if known and not news.replaces(known.news.epoch, now - known.heard_at):
            return
        self._worlds[news.instance] = _World(news, now)
        for address in self._subjects.engine_addresses(news.instance):
            if address in self._commands:
                self._tell(self._commands[address], news, now)
                self._plan(address, now)

    def _tell(self, commands: KeptCommands, news: WorldNews, now: float) -> None:
        if news.is_replaced and is_closed():  # The whole game goes back, and these are from what is now its future.
            commands.drop_kept()
        commands.on_news(news, now)
        if news.is_asleep:
            commands.forget(self._sleepers.slept_through(news.instance))

    def _on_time(self, told: tuple[str, str, float], now: float) -> None:
        instance, pod_address, keeper_time = told
        world = self._worlds.get(instance)
        if not world or world.news.address != pod_address:
            return
        self._worlds[instance] = world._replace(news=replace(world.news, at=keeper_time))
        for address in self._subjects.engine_addresses(instance):
            if address in self._commands:
                self._commands[address].on_keeper_time(keeper_time, now)

    def _plan(self, address: str, now: float) -> None:
        due_at = self._commands[address].due_at(now)
        timer = self._timers.get(address)
        if due_at == math.inf or (timer and timer.when() <= due_at):
            return
        if timer:
            timer.cancel()
        self._timers[address] = self._loop.call_at(due_at, self._act, address)

    def _act(self, address: str) -> None:
        now = time.monotonic()
        del self._timers[address]
        self._commands[address].act(now)
        self._plan(address, now)


async def _while_true(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
