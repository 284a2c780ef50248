"""What a rehearsal concludes about a pool, with the engine's part played by what it would describe and save."""

import re
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import Mock

import pytest

from support.snapshots import archetype_world, described, message, read_world
from worldstack.keeper.checkpoints.repository import StoredCopy
from worldstack.keeper.formats.journal import Checkpoint, Journal
from worldstack.keeper.formats.rehearsal import RehearsalSettings
from worldstack.keeper.rehearsal import compatibility
from worldstack.keeper.rehearsal.compatibility import Release
from worldstack.keeper.rehearsal.rehearsal import Rehearsal
from worldstack.keeper.rehearsal.stage import CheckError
from worldstack.keeper.store.descriptions import Entry

TAG = described(tag="ID text, Name text")
RUN_BY_A = Journal(image="a")
RUN_BY_A_AND_THEN_B = Journal((Checkpoint("deploy", 1, image="a"),), image="b")


def world(*values, entities=1):
    return archetype_world({each: {"tag": message(*values)} for each in range(entities)}, ["tag"])


def rehearse(image, description, entries, worlds, journal=RUN_BY_A, saves=None, accept=(), check=None):
    """`saves` has the worlds that the release saves otherwise than it was given them."""

    @contextmanager
    def copy_of(instance):
        with tempfile.TemporaryFile() as content:
            content.write(worlds[instance])
            yield StoredCopy(content, journal.image)

    def save(instance, *_):
        return read_world((worlds | (saves or {}))[instance])

    stored = Mock(journals=dict.fromkeys(worlds, journal), copy_of=copy_of)
    stored.request_for.return_value = stored.description_in_backup.return_value = None
    stage = Mock(describe=lambda _: description, restore=save, tick=save, check=Mock(side_effect=check))
    settings = RehearsalSettings("game", "variables", "engine", 30, [], list(accept), [], 0, has_database=False)
    return Rehearsal(settings, image, stored, Mock(load=lambda: entries)).run(stage)


def consents(result):
    return re.findall(r'add "(.*?)"', "\n".join(result.problems))


def test_going_back_runs_every_world_that_may_have_a_value_in_a_newer_field():
    entries = {"b": Entry(described(tag="ID text, Name text, Gems integer"), "variables")}
    worlds = {"game": world("7", "ada", entities=20), "game-2": world("8", "grace", 500)}
    result = rehearse("a", TAG, entries, worlds, RUN_BY_A_AND_THEN_B, saves={"game-2": world("8", "grace")})
    (problem,) = result.problems
    assert problem.startswith("game-2: the release does not keep the saved values of field Gems of tag.")


def test_going_back_does_not_need_the_projects_check_which_the_earlier_image_may_lack():
    entries = {"b": Entry(TAG, "variables")}
    arguments = (TAG, entries, {"game": world("7")}, RUN_BY_A_AND_THEN_B)
    assert rehearse("c", *arguments, check=CheckError("failed.")).problems
    assert not rehearse("a", *arguments, check=CheckError("failed.")).problems


@pytest.mark.parametrize("image", ["a", "b"])
def test_a_variable_that_shifts_the_numbers_is_refused_though_the_old_image_is_described_with_it_too(image):
    shifted = described(pet="Kind text", tag="ID text, Name text")
    entries = {} if image == "a" else {"a": Entry(shifted)}
    (problem,) = rehearse(image, shifted, entries, {"game": world("7")}).problems
    assert "renumbers tag from 0 to 1" in problem


def test_a_consent_for_one_field_does_not_hide_the_loss_of_another():
    entries = {"a": Entry(described(tag="Gold integer, Old text"), "variables")}
    arguments = ("b", described(tag="Gold integer"), entries, {"game": world(300, "x")})
    accept = consents(rehearse(*arguments))

    assert not rehearse(*arguments, saves={"game": world(300)}, accept=accept).problems
    (problem,) = rehearse(*arguments, saves={"game": world(44)}, accept=accept).problems
    assert "does not keep the saved values of field Gold" in problem


def test_a_consent_for_what_is_not_known_holds_only_for_the_image_that_it_was_given_for():
    worlds = {"game": world("7", "ada")}
    accept = consents(rehearse("b", TAG, {}, worlds))
    assert not rehearse("b", TAG, {}, worlds, accept=accept).problems
    assert rehearse("c", TAG, {}, worlds, accept=accept).problems


@pytest.mark.parametrize(
    ("new", "can_go_back"),
    [
        (TAG, True),
        (described(tag="ID text, Name text", pet="Name text"), True),  # If a world has it, the old engine refuses that.
        (described(tag="ID text, Name text, Gems integer"), False),
        (replace(TAG, format=2), False),
    ],
)
def test_a_world_may_go_back_only_to_a_release_that_cannot_misread_it(new, can_go_back):
    assert compatibility.can_go_back(Release("b", new), Release("a", TAG)) == can_go_back
    assert not compatibility.can_go_back(Release("b", new), Release("a", None))
