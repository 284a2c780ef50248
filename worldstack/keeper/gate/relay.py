"""Listening for the commands between shards, so that none is lost while its world is away.

Gates listen as one queue group, so no two ever hear the same command. To keep the order, only the oldest listens.
"""

import asyncio
import json
import math
import secrets
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from worldstack.keeper.formats.announcements import WorldNews
from worldstack.keeper.formats.protobuf import delimited_field
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.gate.kept_commands import Command, KeptCommands, Limits, Memory
from worldstack.keeper.gate.ordered_nats import Interest, Message, OrderedNats
from worldstack.keeper.gate.sleepers import Sleepers
from worldstack.keeper.reporting.metrics import Sample
from worldstack.keeper.reporting.paging import say
from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.nats_connection import FAULTS

_QUEUE = "worldstack"
_INBOX = "_INBOX.worldstack-relay"
_ROUND_SECONDS = 0.1
_GREETING_SECONDS = 0.5
_SILENCE_SECONDS = 2
_LEAVING_SECONDS = 5
_UNAVAILABLE = b"\x08\x0e"
"""The code in a google.rpc.Status."""


class _Peer(NamedTuple):
    """What another gate last said of itself."""

    began: float
    is_leaving: bool
    is_listening: bool
    waiting: dict[str, int]
    heard_at: float


class _World(NamedTuple):
    news: WorldNews
    heard_at: float


class Relay:
    def __init__(self, variables: Mapping[str, str], subjects: Subjects, limits: Limits, sleepers: Sleepers) -> None:
        self._subjects = subjects
        self._limits = limits
        self._sleepers = sleepers
        self._nats = OrderedNats(variables, self._on_message)
        self._id = secrets.token_hex(8)
        self._began = time.time()
        self._deployment = subjects.deployment()
        self._loop = asyncio.new_event_loop()
        self._memory = Memory()
        self._peers: dict[str, _Peer] = {}
        self._greeted_at = 0.0
        self.is_listening = False
        self._is_leaving = False
        self._worlds: dict[str, _World] = {}
        self._instances: dict[str, str] = {}
        """By the address that we listen at."""
        self._commands: dict[str, KeptCommands] = {}
        """By address, once that has been sent a command."""
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._dropped_by_others = Counter[str]()

    def start(self) -> None:
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._run(), self._loop)

    def leave(self) -> None:
        asyncio.run_coroutine_threadsafe(self._leave(), self._loop).result()

    def has_commands(self, instance: str) -> bool:
        return any(each in self._commands for each in self._subjects.engine_addresses(instance))

    def waiting(self) -> Counter[str]:
        """How many commands are kept for each instance that has any."""
        counts = Counter[str]()
        for address, commands in list(self._commands.items()):
            counts[self._instances[address]] += commands.waiting
        return +counts

    def metrics(self) -> list[Sample]:
        counts = Counter({("shard_commands_dropped_total", name): n for name, n in self._dropped_by_others.items()})
        for address, commands in list(self._commands.items()):
            instance = self._instances[address]
            counts["shard_commands_waiting", instance] += commands.waiting
            counts["shard_commands_delivered_total", instance] += commands.delivered
            counts["shard_commands_dropped_total", instance] += commands.dropped
        return [(name, instance, count) for (name, instance), count in counts.items()]

    # What KeptCommands speaks through.

    def ping(self, address: str, number: int) -> None:
        self._nats.publish(f"{address}.ping", reply=f"{_INBOX}.{self._id}.ping.{number}.{address}")

    def deliver(self, address: str, command: Command) -> None:
        reply = f"{_INBOX}.{self._id}.delivery.{command.number}.{address}"
        self._nats.publish(f"{address}.command.{command.name}", command.body, reply)

    def answer(self, reply: str, refusal: str = "") -> None:
        """An empty worldengine.micro.v1.Response says that all is well."""
        body = delimited_field(3, _UNAVAILABLE + delimited_field(2, refusal.encode())) if refusal else b""
        self._nats.publish(reply, body)

    async def _run(self) -> None:
        while True:
            try:
                await self._round()
            except (*FAULTS, StoreError):
                pass  # NATS is away, which the keepers report. The next round tries again.
            except Exception:  # noqa: BLE001 A relay that stopped would leave its subscriptions silent.
                traceback.print_exc()
            await asyncio.sleep(_ROUND_SECONDS)

    async def _round(self) -> None:
        is_new_connection = not self._nats.is_connected
        if is_new_connection:
            await self._nats.connect()
            self._peers = {name: each._replace(heard_at=time.monotonic()) for name, each in self._peers.items()}
        elif time.monotonic() - self._greeted_at < _GREETING_SECONDS:
            return
        self._deployment = self._subjects.deployment()
        self._forget_silent_peers()
        await self._choose_whether_to_listen(is_new_connection)

    async def _choose_whether_to_listen(self, is_new_connection: bool = False) -> None:
        was_listening = self.is_listening and not is_new_connection
        has_met_the_others = self._greeted_at > 0
        self.is_listening = bool(self._limits.commands) and has_met_the_others and not self._has_elder()
        subjects = self._subjects
        interests = {Interest(each) for each in (f"{_INBOX}.{self._id}.>", subjects.worlds, subjects.relays)}
        if self.is_listening:
            interests.add(Interest(subjects.times))
            for instance in self._sleepers.instances():
                for address in subjects.engine_addresses(instance):
                    self._instances[address] = instance
                    interests.add(Interest(f"{address}.command.>", _QUEUE))
        await self._nats.subscribe_only(interests)
        if self.is_listening and not was_listening:
            for commands in self._commands.values():
                commands.on_listening(time.monotonic())
        if was_listening and not self.is_listening:
            await self._nats.flush()
            self._pass_commands_on()
        self._greeted_at = time.monotonic()
        self._greet()

    def _has_elder(self) -> bool:
        """Whether another gate listens that comes before this one."""
        own_rank = (self._is_leaving, self._began, self._id)
        return any(
            peer.is_listening and (peer.is_leaving, peer.began, name) < own_rank for name, peer in self._peers.items()
        )

    def _greet(self) -> None:
        greeting = {
            "id": self._id,
            "began": self._began,
            "is_leaving": self._is_leaving,
            "is_listening": self.is_listening,
            "waiting": self.waiting(),
        }
        self._nats.publish(self._subjects.relays, json.dumps(greeting).encode())

    def _forget_silent_peers(self) -> None:
        for name, peer in list(self._peers.items()):
            if time.monotonic() - peer.heard_at > _SILENCE_SECONDS:
                self._dropped_by_others.update(peer.waiting)
                del self._peers[name]

    def _pass_commands_on(self) -> None:
        """To the gate that listens now, which takes them for new ones."""
        for address, commands in self._commands.items():
            for command in commands.give_up():
                self._nats.publish(f"{address}.command.{command.name}", command.body)

    async def _leave(self) -> None:
        """A handover that is under way is seen through, if that does not take long."""
        await _while_true(lambda: any(each.remembered for each in self._commands.values()), _LEAVING_SECONDS)
        self._is_leaving = True
        self._greet()
        if self._peers:
            await _while_true(lambda: not self._has_elder(), _SILENCE_SECONDS)
        with suppress(*FAULTS):  # Then no other gate can be given anything.
            await self._choose_whether_to_listen()
            await self._nats.flush()
        for instance, count in self.waiting().items():
            say(f"{count} commands for {instance} are dropped, since no other gate is there to keep them")

    def _on_message(self, message: Message) -> None:
        now = time.monotonic()
        try:
            if message.subject.startswith(_INBOX):
                self._on_result(message, now)
            elif message.subject == self._subjects.times:
                self._on_time(json.loads(message.body), now)
            elif message.subject == self._subjects.worlds:
                self._on_news(WorldNews.from_fields(json.loads(message.body)), now)
            elif message.subject == self._subjects.relays:
                self._on_greeting(json.loads(message.body), now)
            else:
                self._on_command(message, now)
        except Exception:  # noqa: BLE001 The library would stop reading, and leave its subscriptions silent.
            traceback.print_exc()

    def _on_greeting(self, greeting: dict[str, Any], now: float) -> None:
        if greeting["id"] not in self._peers:
            self._greet()
        self._peers[greeting["id"]] = _Peer(
            greeting["began"], greeting["is_leaving"], greeting["is_listening"], greeting["waiting"], now
        )

    def _on_command(self, message: Message, now: float) -> None:
        address = self._address_in(message.subject)
        instance = self._instances[address]
        name = message.subject.removeprefix(f"{address}.command.")
        if message.reply.startswith(_INBOX):  # Another gate delivers it, and answers for it.
            return
        if not self._sleepers.is_slept_through(instance, name):
            self._sleepers.note_use(instance, now)
        elif self._sleepers.is_asleep(instance, now):
            if message.reply:
                self.answer(message.reply, f"worldstack: {instance} is asleep, and {name} does not wake it")
            return
        self._commands_of(address, now).on_command(Command(name, message.body, message.reply, now), now)
        self._plan(address, now)

    def _address_in(self, subject: str) -> str:
        """A project or an instance may be called `command` too."""
        end = subject.index(".command.")
        while subject[:end] not in self._instances:
            end = subject.index(".command.", end + 1)
        return subject[:end]

    def _commands_of(self, address: str, now: float) -> KeptCommands:
        if address not in self._commands:
            self._commands[address] = KeptCommands(address, self, self._limits, self._memory)
            world = self._worlds.get(self._instances[address])
            if world:
                self._commands[address].on_news(world.news, now)
        return self._commands[address]

    def _on_result(self, message: Message, now: float) -> None:
        kind, number, address = message.subject.removeprefix(f"{_INBOX}.{self._id}.").split(".", 2)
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
                self._commands[address].on_news(news, now)
                self._plan(address, now)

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
