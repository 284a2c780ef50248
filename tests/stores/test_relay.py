"""The gate's relay on a real NATS, between a sender and an engine that comes and goes."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
from nats.errors import NoRespondersError

from support.servers import nats_server
from support.waiting import eventually
from worldstack.keeper.formats import protobuf
from worldstack.keeper.formats.announcements import EngineStage, WorldNews
from worldstack.keeper.formats.gate import Pool
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.gate import command_router, election
from worldstack.keeper.gate.kept_commands import Limits
from worldstack.keeper.gate.relay import Relay
from worldstack.keeper.gate.sleepers import Sleepers
from worldstack.keeper.store.nats_connection import Connection

LOBBY = "west.world.studio.arena.lobby"
LIMITS = Limits(commands=1000, bytes=10**6, seconds=300)


def kill(relay):
    """As if its process had ended."""

    async def end():
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            while task.get_coro().__name__ == "_run" and not task.done():  # wait_for can swallow a cancellation.
                task.cancel()
                await asyncio.sleep(0)
        if relay._nats.is_connected:
            await relay._nats._client.close()

    asyncio.run_coroutine_threadsafe(end(), relay._loop).result()


class Game:
    def __init__(self, port, cleanup):
        self.variables = {
            "NATS_URL": f"nats://127.0.0.1:{port}",
            "CARDINAL_REGION": "west",
            "CARDINAL_ORG": "studio",
            "CARDINAL_PROJECT": "arena",
            "POD_NAMESPACE": "test",
        }
        self.subjects = Subjects(self.variables)
        self.received = []
        self._cleanup = cleanup
        self._sender = Connection(self.variables)
        self._engine = Connection(self.variables)

    def add_relay(self, limits=LIMITS, sleeps=False):
        sleepers = Sleepers(30, count_pods=lambda _: 0)
        sleepers.configure([Pool(["lobby"], {"lobby": "its-deployment"} if sleeps else {}, 900, 0, ["probe"])])
        relay = Relay(self.variables, self.subjects, limits, sleepers)
        relay.start()
        self._cleanup.callback(kill, relay)
        return relay

    def start(self, **settings):
        """Gives a relay that listens, and knows that no engine runs."""
        relay = self.add_relay(**settings)
        eventually(lambda: relay.is_listening and not relay._in_round.locked())
        self.announce(engine=EngineStage.ENDED.value)
        return relay

    def start_two(self):
        """Gives the relay that listens and one that stands by, once they have met."""
        first = self.start()
        second = self.add_relay()
        eventually(lambda: second._election.peers and first._election.peers)
        self.announce(engine=EngineStage.ENDED.value)
        return first, second

    def announce(self, **fields):
        news = WorldNews("lobby", "10.0.0.1", self.subjects.deployment(), epoch=1, at=time.time())
        self._sender.publish(self.subjects.worlds, vars(replace(news, **fields)))

    def tell_time(self, at):
        self._sender.publish(self.subjects.times, json.dumps(["lobby", "10.0.0.1", at]).encode())

    def send(self, text, name="announce", address=LOBBY):
        """Returns the reason for a refusal, or nothing."""
        subject = f"{address}.command.{name}"
        response = self._sender.run(lambda client: client.request(subject, str(text).encode(), 9)).data
        return "".join(protobuf.text(status, 2) for status in protobuf.delimited(response, 3))

    def start_engine(self, address=LOBBY, thaw=None):
        """With `thaw`, an asyncio.Event, it answers nothing until that is set."""

        async def handle(message):
            if thaw:
                await thaw.wait()
            if message.subject.endswith(".announce"):
                self.received.append(message.data.decode())
            await message.respond(b"")

        async def subscribe(client):
            for endpoint in ("command.announce", "ping"):
                await client.subscribe(f"{address}.{endpoint}", cb=handle)
            await client.flush()

        self._engine.run(subscribe)

    def thaw(self, event):
        async def set_event(_):
            event.set()

        self._engine.run(set_event)

    def stop_engine(self):
        self._engine.run(lambda client: client.close())

    def expect(self, *texts):
        """It then sends one more, so a command that came twice would be seen."""
        wanted = list(map(str, texts))
        eventually(lambda: len(self.received) >= len(wanted))
        self.send("last")
        eventually(lambda: "last" in self.received)
        assert self.received == [*wanted, "last"]


@pytest.fixture
def game(tmp_path):
    with nats_server(tmp_path / "nats") as port, ExitStack() as cleanup:
        yield Game(port, cleanup)


@pytest.fixture
def patient_gates(monkeypatch):
    """On a busy machine, a gate could rightly take itself or the other for frozen."""
    monkeypatch.setattr(election, "SILENCE_SECONDS", 600)
    monkeypatch.setattr(election, "_CONFIRMED_SECONDS", 600)


def waiting(relay):
    return counted(relay, "waiting")


def counted(relay, name):
    return sum(value for each, _, value in relay.metrics() if each == f"shard_commands_{name}")


@pytest.mark.parametrize("address", [LOBBY, "arena.lobby"], ids=["v0.16", "the newest engine"])
def test_commands_to_an_absent_world_are_answered_and_then_delivered_once_in_order(game, address):
    relay = game.start()
    assert [game.send(number, address=address) for number in range(200)] == [""] * 200
    eventually(lambda: waiting(relay) == 200)
    game.start_engine(address)
    eventually(lambda: len(game.received) == 200 and not waiting(relay))
    assert game.received == list(map(str, range(200)))
    assert (counted(relay, "delivered_total"), counted(relay, "dropped_total")) == (200, 0)


def test_a_running_engine_gets_each_command_once_and_an_unknown_one_stalls_no_sender(game):
    relay = game.start()
    game.start_engine()
    game.announce(is_open=True)
    for number in range(50):
        game.send(number)
        game.send(number, name="unknown")
    game.expect(*range(50))
    assert counted(relay, "delivered_total") == 0


def test_a_frozen_engine_stalls_no_sender_and_gets_nothing_twice_when_it_thaws(game):
    relay = game.start()
    thaw = asyncio.Event()
    game.start_engine(thaw=thaw)
    game.announce(is_open=True)
    for number in range(50):
        game.send(number)
    assert not game.received
    game.thaw(thaw)
    game.expect(*range(50))
    assert counted(relay, "dropped_total") == 0


def test_only_what_surely_came_after_the_last_tick_is_delivered_again_and_what_is_in_doubt_is_counted(game):
    def has_seen_taken(count):
        return LOBBY in relay._router._commands and len(relay._router._commands[LOBBY]._taken) == count

    relay = game.start()
    game.start_engine()
    game.announce(is_open=False, at=100.0)
    for at, text in ((100, "ran"), (200, "in doubt"), (300, "missed")):
        game.tell_time(at)
        game.send(text)
        eventually(partial(has_seen_taken, at // 100))
    game.stop_engine()
    game.received.clear()
    game.announce(engine=EngineStage.ENDED.value, is_last_tick_known=True, last_tick_from=199.0, last_tick_until=201.0)
    eventually(lambda: waiting(relay))
    game.start_engine()
    game.expect("missed")
    assert counted(relay, "dropped_total") == 1


@pytest.mark.parametrize("limits", [LIMITS._replace(commands=3), LIMITS._replace(bytes=3200)], ids=["number", "bytes"])
def test_commands_beyond_a_limit_are_refused_and_counted(game, limits):
    relay = game.start(limits=limits)
    refusals = [game.send(number) for number in range(5)]
    assert ["too many commands" in each for each in refusals] == [False] * 3 + [True] * 2
    eventually(lambda: waiting(relay) == 3)
    game.start_engine()
    eventually(lambda: len(game.received) == 3 and not relay._router._commands[LOBBY].awaits_ping)
    game.expect(0, 1, 2)
    assert counted(relay, "dropped_total") == 2


def test_a_command_that_is_too_old_or_unknown_is_dropped_and_counted(game):
    relay = game.start(limits=LIMITS._replace(seconds=1))
    game.send("old")
    eventually(lambda: counted(relay, "dropped_total") == 1)
    game.send("unknown", name="unknown")
    game.start_engine()
    eventually(lambda: counted(relay, "dropped_total") == 2)
    game.expect()


def test_a_sleeper_refuses_a_probe_and_keeps_any_other_command(game):
    relay = game.start(sleeps=True)
    assert "is asleep, and probe does not wake it" in game.send("idle?", name="probe")
    assert not waiting(relay)
    assert game.send("start") == ""
    eventually(lambda: waiting(relay) == 1)


def test_a_gate_that_leaves_while_commands_come_passes_them_to_the_other_in_order(game, patient_gates):
    first, second = game.start_two()
    game.send(0)
    count = 1
    with ThreadPoolExecutor(1) as pool:
        leaving = pool.submit(first.leave)
        while not leaving.done():
            game.send(count)
            count += 1
            wait([leaving], timeout=0.01)
    eventually(lambda: waiting(second) == count)
    game.start_engine()
    game.expect(*range(count))


def test_a_gate_that_leaves_during_a_slow_final_save_drops_nothing(game, patient_gates, monkeypatch):
    def last_greeting():
        return second._election.peers[first._election.own.gate].heard_at

    monkeypatch.setattr("worldstack.keeper.gate.relay._LEAVING_SECONDS", 0)
    first, second = game.start_two()
    game.start_engine()
    game.announce(is_open=False, at=200.0)
    game.send("missed")
    eventually(first._router.awaits_last_tick)
    saved_at = last_greeting() + 1
    with ThreadPoolExecutor(1) as pool:
        leaving = pool.submit(first.leave)
        eventually(lambda: leaving.done() or last_greeting() > saved_at)
        game.stop_engine()
        game.announce(engine=EngineStage.ENDED.value, is_last_tick_known=True, last_tick_until=100.0)
    assert counted(first, "dropped_total") == 0
    game.received.clear()
    game.start_engine()
    game.expect("missed")


def test_commands_that_two_gates_share_while_one_takes_over_stay_in_order(game, patient_gates):
    first, second = game.start_two()
    first._sequence = time.time_ns() + 3600 * 10**9  # As if its clock were an hour ahead.
    first._election.has_elder = lambda: False  # So it is slow to step down.
    for number in range(20):
        game.send(number)
    first._loop.call_soon_threadsafe(first._election.leave)
    eventually(lambda: second.is_listening and not second._in_round.locked())
    for number in range(20, 200):
        game.send(number)
    assert waiting(first) > 20
    assert waiting(second) > 0
    del first._election.has_elder
    eventually(lambda: waiting(second) == 200)
    game.start_engine()
    game.expect(*range(200))


def test_gates_that_could_not_hear_each_other_deliver_what_both_kept_once_and_in_order(game, patient_gates):
    def listens_in_its_own_group(relay):
        return any(each.queue == "worldstack-1" for each in list(relay._nats._subscriptions))

    with mock.patch.object(Relay, "_on_greeting"):
        first = game.start()
        for number in range(10):
            game.send(number)
        second = game.add_relay()
        second._loop.call_soon_threadsafe(setattr, second._election, "own", replace(second._election.own, group=1))
        eventually(lambda: listens_in_its_own_group(second) and not second._in_round.locked())
        game.announce(engine=EngineStage.ENDED.value)
        for number in range(10, 20):
            game.send(number)
        eventually(lambda: (waiting(first), waiting(second)) == (20, 10))
    eventually(lambda: waiting(first) == 30)
    game.start_engine()
    game.expect(*range(20))


def test_a_frozen_gate_is_replaced_and_delivers_nothing_twice_when_it_thaws(game):
    first, second = game.start_two()
    thaw = threading.Event()
    first._loop.call_soon_threadsafe(thaw.wait)
    eventually(lambda: second.is_listening and not second._in_round.locked())
    for number in range(20):
        game.send(number)
    thaw.set()
    eventually(lambda: waiting(first) == 20 and not second.is_listening)
    game.start_engine()
    game.expect(*range(20))


def test_what_a_stalled_engine_took_with_it_is_counted(game):
    relay = game.start()
    game.start_engine()
    game.announce(is_open=True, is_stalled=True)
    game.send("never run")
    eventually(lambda: LOBBY in relay._router._commands and relay._router._commands[LOBBY]._taken)
    game.stop_engine()
    game.announce(engine=EngineStage.ENDED.value)
    eventually(lambda: counted(relay, "dropped_total") == 1)


def test_a_probe_that_comes_as_a_world_falls_asleep_does_not_wake_it(game):
    relay = game.start(sleeps=True)
    relay._sleepers.note_news(WorldNews("lobby"), time.monotonic())
    game.send("idle?", name="probe")
    eventually(lambda: waiting(relay) == 1)
    assert not relay.commanded()
    game.announce(engine=EngineStage.ENDED.value, is_asleep=True)
    eventually(lambda: not waiting(relay))
    assert counted(relay, "dropped_total") == 0


@pytest.mark.parametrize(
    ("is_closed", "delivered"), [(True, []), (False, ["kept"])], ids=["with the database", "of one world"]
)
def test_only_a_restore_of_the_whole_game_drops_what_was_kept(game, monkeypatch, is_closed, delivered):
    monkeypatch.setattr(command_router, "is_closed", lambda: is_closed)
    relay = game.start()
    game.send("kept")
    eventually(lambda: waiting(relay))
    game.announce(engine=EngineStage.PREPARING.value, is_replaced=True)
    eventually(lambda: relay._router._worlds["lobby"].news.is_replaced)
    game.start_engine()
    eventually(lambda: not waiting(relay))
    game.expect(*delivered)
    assert counted(relay, "dropped_total") == 1 - len(delivered)


def test_what_a_killed_gate_kept_is_counted_by_the_other(game):
    first = game.start()
    second = game.add_relay()
    game.send("lost")
    eventually(lambda: any(each.greeting.dropped_if_gone for each in second._election.peers.values()))
    kill(first)
    eventually(lambda: second.is_listening)
    assert counted(second, "dropped_total") == 1


def test_nobody_listens_for_a_stopped_instance_or_once_the_gate_has_gone(game):
    relay = game.start()

    def fails_at_once(address):
        return game._sender.run(lambda client: _has_no_responders(client, address))

    assert fails_at_once("west.world.studio.arena.stopped")
    kill(relay)
    eventually(lambda: fails_at_once(LOBBY))
    game.start_engine()
    game.expect()


async def _has_no_responders(client, address):
    try:
        await client.request(f"{address}.command.announce", b"", 1)
    except NoRespondersError:
        return True
    except TimeoutError:  # NATS had yet to notice that a listener has gone.
        return False
    return False
