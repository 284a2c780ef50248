"""What a release stored still opens. tests/cluster/test_releases.py opens the rest, on a cluster."""

import json

import pytest

from support import RELEASES, ROOT
from support.memory_store import MemoryStore
from worldstack.automation.pulumi.runtime import PROVIDER
from worldstack.keeper.formats.journal import Journal
from worldstack.keeper.formats.lease import Lease
from worldstack.keeper.store.descriptions import Descriptions
from worldstack.keeper.store.legacy import with_legacy


def test_the_first_releases_checkpoints_are_still_understood():
    found = with_legacy(Journal(), (RELEASES[0] / "checkpoints.txt").read_text().split()).checkpoints
    assert [(each.number, each.kind) for each in found] == [(1, "new"), (2, "boot")]
    assert (found[1].image, found[1].tick > 0) == ("test.local/game:v1", True)


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda folder: folder.name)
def test_a_later_releases_journal_is_still_understood(release):
    journal = Journal.from_json((release / "journal.json").read_text())
    assert (journal.checkpoints[0].number, journal.checkpoints[0].kind) == (1, "new")
    assert journal.last_good.image.endswith("/game:v1")
    assert journal.last_good.tick > 0


@pytest.mark.parametrize("release", RELEASES[2:], ids=lambda folder: folder.name)
def test_a_releases_lease_is_read_with_all_its_fields(release):
    stored = (release / "lease.json").read_bytes()
    lease = Lease.from_json(stored)
    assert lease.holder
    assert json.loads(stored).items() <= vars(lease).items()


@pytest.mark.parametrize("release", RELEASES[2:], ids=lambda folder: folder.name)
def test_a_releases_descriptions_of_components_are_still_understood(release):
    store = MemoryStore()
    store.save(store.file_key("game/components.json"), (release / "components.json").read_bytes())
    entry = Descriptions(store, "game").load()["worldstack.local/test/game:v1"]
    assert entry.description.components["player"].number is not None


def test_the_provider_that_is_required_is_the_one_that_is_installed_with_us():
    assert f'"pulumi-kubernetes=={PROVIDER}"' in (ROOT / "pyproject.toml").read_text()
