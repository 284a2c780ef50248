"""Rare turns of events around kept commands. The simulation and tests/stores/test_relay.py have the usual ones."""

from unittest import mock

import pytest

from worldstack.keeper.formats.announcements import EngineStage, WorldNews
from worldstack.keeper.gate.command_queue import Command, Memory
from worldstack.keeper.gate.kept_commands import KeptCommands, Limits


def answer_last_ping(commands, link, is_answered, now):
    commands.on_ping_result(link.ping.call_args.args[1], is_answered, now)


@pytest.mark.parametrize(
    ("stage", "delivered", "dropped"),
    [(EngineStage.RUNNING, [b"before"], 1), (EngineStage.ENDED, [b"before", b"unread"], 0)],
    ids=["a frozen engine reads it later", "an ended engine never will"],
)
def test_a_command_that_went_to_a_silent_listener_is_delivered_only_if_that_cannot_run_it(stage, delivered, dropped):
    link = mock.Mock()
    commands = KeptCommands("game", link, Limits(commands=10, bytes=10**6, seconds=300), Memory())
    commands.on_news(WorldNews(engine=stage.value, is_open=stage is EngineStage.RUNNING), 0)
    commands.on_listening(0)
    answer_last_ping(commands, link, False, 0)
    commands.on_command(Command("tell", b"before", "first", 1), 1)
    answer_last_ping(commands, link, False, 1)

    commands.on_command(Command("tell", b"unread", "second", 2), 2)  # Its ping gets no result.
    commands.act(27)
    answer_last_ping(commands, link, False, 27)  # NATS has dropped the listener.
    commands.act(40)
    answer_last_ping(commands, link, True, 40)
    assert [each.args[1].body for each in link.deliver.call_args_list] == delivered
    assert commands.dropped == dropped


def test_a_command_that_is_read_just_before_a_new_engines_first_answer_is_counted():
    link = mock.Mock()
    commands = KeptCommands("game", link, Limits(commands=10, bytes=10**6, seconds=300), Memory())
    commands.on_news(WorldNews(engine=EngineStage.STARTING.value), 0)
    first_ping = link.ping.call_args.args[1]
    commands.on_command(Command("tell", b"late", "first", 0.02), 0.02)
    commands.on_ping_result(first_ping, True, 0.02)
    assert (commands.dropped, link.deliver.call_count) == (1, 0)


def test_a_command_that_an_engine_may_have_run_since_it_came_back_to_nats_is_not_kept():
    link = mock.Mock()
    commands = KeptCommands("game", link, Limits(commands=10, bytes=10**6, seconds=300), Memory())
    commands.on_listening(0)
    answer_last_ping(commands, link, False, 0)
    commands.act(1)
    answer_last_ping(commands, link, True, 1)

    commands.on_command(Command("tell", b"run", "first", 5), 5)
    answer_last_ping(commands, link, False, 5)  # It has just exited.
    ended = WorldNews(engine=EngineStage.ENDED.value, is_last_tick_known=True, last_tick_from=5, last_tick_until=5.01)
    commands.on_news(ended, 5.02)
    assert (commands.waiting(), commands.dropped) == ([], 1)
