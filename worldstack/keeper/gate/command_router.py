"""Giving each message about a command to the `KeptCommands` of its world, and running their timers."""

import asyncio
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from worldstack.keeper.formats.announcements import WorldNews
from worldstack.keeper.formats.protobuf import delimited_field
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.gate.command_queue import Command, Memory
from worldstack.keeper.gate.kept_commands import KeptCommands, Limits
from worldstack.keeper.gate.ordered_nats import Message, OrderedNats
from worldstack.keeper.gate.orders import is_closed
from worldstack.keeper.gate.sleepers import Sleepers

_UNAVAILABLE = b"\x08\x0e"
"""The code in a google.rpc.Status."""


class _World(NamedTuple):
    news: WorldNews
    heard_at: float


class CommandRouter:
    def __init__(self, nats: OrderedNats, inbox: str, subjects: Subjects, limits: Limits, sleepers: Sleepers) -> None:
        self._nats = nats
        self._inbox = inbox
        self._subjects = subjects
        self._limits = limits
        self._sleepers = sleepers
        self._memory = Memory()
        self._worlds: dict[str, _World] = {}
        self._instances: dict[str, str] = {}
        """By the address that we listen at."""
        self._commands: dict[str, KeptCommands] = {}
        """By address, once that has been sent a command."""
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def command_subjects(self) -> Iterator[str]:
        for instance in self._sleepers.instances():
            for address in self._subjects.engine_addresses(instance):
                self._instances[address] = instance
                yield f"{address}.command.>"

    def by_instance(self) -> Iterator[tuple[str, KeptCommands]]:
        """Another thread may call this."""
        for address, commands in list(self._commands.items()):
            yield self._instances[address], commands

    def has_commands(self, instance: str) -> bool:
        return any(each in self._commands for each in self._subjects.engine_addresses(instance))

    def remembers_any(self) -> bool:
        return any(each.remembered for each in self._commands.values())

    def awaits_last_tick(self) -> bool:
        return any(each.awaits_last_tick for each in self._commands.values())

    def pass_on(self, awaits_pings: bool) -> bool:
        """Gives what is kept to the gate that listens. Returns whether it has given any world up."""
        has_given_up = False
        for address, commands in self._commands.items():
            if not commands.remembered or (awaits_pings and commands.awaits_ping):
                continue
            has_given_up = True
            for command in commands.give_up():
                age = round((time.monotonic() - command.heard_at) * 1000)
                start = f"{self._subjects.passed_commands}.{command.sequence}.{age}"
                self._nats.publish(f"{start}.{address}.command.{command.name}", command.body, command.reply)
        return has_given_up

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

    # What the relay hears.

    def on_listening(self, now: float) -> None:
        for commands in self._commands.values():
            commands.on_listening(now)

    def on_command(self, message: Message, sequence: int, now: float) -> None:
        address, name = self._split(message.subject)
        instance = self._instances[address]
        if name not in self._sleepers.slept_through(instance):
            self._sleepers.note_use(instance, now)
        elif self._sleepers.is_asleep(instance, now):
            if message.reply:
                self.answer(message.reply, f"worldstack: {instance} is asleep, and {name} does not wake it")
            return
        self._commands_of(address, now).on_command(Command(name, message.body, message.reply, now, sequence), now)
        self._plan(address, now)

    def on_command_while_replaced(self, message: Message, now: float) -> None:
        """Another gate may have heard it too, so this one must not keep it."""
        address, _ = self._split(message.subject)
        world = self._worlds.get(self._instances[address])
        if not (world and world.news.is_open):
            self._commands_of(address, now).dropped += 1
        if message.reply:
            self.answer(message.reply)

    def on_passed_command(self, message: Message, now: float) -> None:
        sequence, age, subject = message.subject.removeprefix(f"{self._subjects.passed_commands}.").split(".", 2)
        address, name = self._split(subject)
        command = Command(name, message.body, message.reply, now - int(age) / 1000, int(sequence), is_answered=True)
        self._commands_of(address, now).on_passed_command(command)
        self._plan(address, now)

    def on_result(self, message: Message, now: float) -> None:
        kind, number, address = message.subject.removeprefix(f"{self._inbox}.").split(".", 2)
        if kind == "ping":
            self._commands[address].on_ping_result(int(number), not message.is_no_responders, now)
        elif message.is_no_responders:
            self._commands[address].on_undelivered(int(number))
        self._plan(address, now)

    def on_news(self, news: WorldNews, now: float) -> None:
        known = self._worlds.get(news.instance)
        if not self._sleepers.knows(news.instance):
            return
        if known and not news.replaces(known.news.epoch, now - known.heard_at):
            return
        self._worlds[news.instance] = _World(news, now)
        for address in self._subjects.engine_addresses(news.instance):
            if address in self._commands:
                self._tell(self._commands[address], news, now)
                self._plan(address, now)

    def on_time(self, told: tuple[str, str, float], now: float) -> None:
        instance, pod_address, keeper_time = told
        world = self._worlds.get(instance)
        if not world or world.news.address != pod_address:
            return
        self._worlds[instance] = world._replace(news=replace(world.news, at=keeper_time))
        for address in self._subjects.engine_addresses(instance):
            if address in self._commands:
                self._commands[address].on_keeper_time(keeper_time, now)

    def _tell(self, commands: KeptCommands, news: WorldNews, now: float) -> None:
        if news.is_replaced and is_closed():  # The whole game goes back, and these are from what is now its future.
            commands.drop_kept()
        commands.on_news(news, now)
        if news.is_asleep:
            commands.forget(self._sleepers.slept_through(news.instance))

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

    def _plan(self, address: str, now: float) -> None:
        due_at = self._commands[address].due_at(now)
        timer = self._timers.get(address)
        if due_at == math.inf or (timer and timer.when() <= due_at):
            return
        if timer:
            timer.cancel()
        self._timers[address] = asyncio.get_running_loop().call_at(due_at, self._act, address)

    def _act(self, address: str) -> None:
        now = time.monotonic()
        del self._timers[address]
        self._commands[address].act(now)
        self._plan(address, now)
