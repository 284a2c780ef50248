"""What was written against a release keeps working. tests/cluster/test_releases.py opens what one stored."""

import pytest
import typer
from pydantic import create_model

import worldstack
from support import RELEASES, ROOT
from support.surface import breaks, surface
from worldstack import automation
from worldstack.automation.pulumi.runtime import PROVIDER
from worldstack.cli.app import app
from worldstack.inputs.stack import StackConfig
from worldstack.inputs.tiers import Tier
from worldstack.keeper.formats.journal import Journal
from worldstack.keeper.formats.legacy import with_legacy


def broken(release=RELEASES[0]):
    return breaks(set((release / "names.txt").read_text().splitlines()), surface(Tier, StackConfig))


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_every_name_flag_and_key_of_a_release_is_still_there_and_nothing_more_is_required(release):
    assert broken(release) == set()


def test_a_removed_property_is_a_break(monkeypatch):
    monkeypatch.delattr(worldstack.NatsOptions, "url")
    assert broken() == {"gone: worldstack.NatsOptions: url"}


def test_a_new_key_is_a_break_only_if_it_is_required(monkeypatch):
    grown = create_model("NatsOptions", __base__=worldstack.NatsOptions, zone=(str, ...), rack=(str, "a"))
    monkeypatch.setattr(worldstack, "NatsOptions", grown)
    assert broken() == {"new: NatsOptions: zone (required)"}


def test_a_moved_or_newly_required_argument_is_a_break(monkeypatch):
    monkeypatch.setattr(automation, "slug", lambda pr, branch=None: None)
    assert broken() == {
        "gone: worldstack.automation.slug: (branch at 0)",
        "gone: worldstack.automation.slug: (pr at 1)",
        "gone: worldstack.automation.slug: (pr)",
        "new: worldstack.automation.slug: (pr) (required)",
    }


def test_a_newly_required_flag_is_a_break(monkeypatch):
    def schemas(*, to: str = typer.Option()): ...

    monkeypatch.setattr(app, "registered_groups", [*app.registered_groups])
    (more := typer.Typer()).command()(schemas)
    app.add_typer(more)
    assert broken() == {"new: worldstack schemas: --to (required)"}


def test_the_first_releases_checkpoints_are_still_understood():
    found = with_legacy(Journal(), (RELEASES[0] / "checkpoints.txt").read_text().split()).checkpoints
    assert [(each.number, each.kind) for each in found] == [(1, "new"), (2, "boot")]
    assert (found[1].image, found[1].tick > 0) == ("test.local/game:v1", True)


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda folder: folder.name)
def test_a_later_releases_journal_is_still_understood(release):
    journal = Journal.from_json((release / "journal.json").read_text())
    assert (journal.checkpoints[0].number, journal.checkpoints[0].kind) == (1, "new")
    assert (journal.last_good.image, journal.last_good.tick > 0) == ("test.local/game:v1", True)


def test_the_provider_that_is_required_is_the_one_that_is_installed_with_us():
    assert f'"pulumi-kubernetes=={PROVIDER}"' in (ROOT / "pyproject.toml").read_text()
