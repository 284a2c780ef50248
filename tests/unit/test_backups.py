import pytest

from support.snapshots import snapshot, write_backup
from worldstack import WorldstackError
from worldstack.operations.backups import open_backup
from worldstack.operations.checkpoints import parse_target
from worldstack.operations.places import writing

WORLD = snapshot(7, 1, "ada")


def test_a_version_1_backup_opens(tmp_path):
    with open_backup(write_backup(tmp_path / "b.zip", WORLD)) as backup:
        assert backup.archive.read(backup.index.worlds["game"].file) == WORLD


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"checksum": "0" * 64}, "does not match its checksum"),
        ({"version": 2, "worlds": 0}, "newer worldstack"),
        ({"worlds": 0}, "index"),
    ],
)
def test_a_backup_that_cannot_be_trusted_is_refused(tmp_path, changes, problem):
    with pytest.raises(WorldstackError, match=problem), open_backup(write_backup(tmp_path / "b.zip", WORLD, **changes)):
        pass


def test_a_backup_cut_short_anywhere_is_refused(tmp_path):
    write_backup(path := tmp_path / "b.zip", WORLD)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(WorldstackError, match="Nothing was restored"), open_backup(str(path)):
            pass


@pytest.mark.parametrize(("text", "problem"), [("2026-03-01 14:30", "has no time zone"), ("yesterday", "neither")])
def test_an_ambiguous_time_is_refused(text, problem):
    with pytest.raises(WorldstackError, match=problem):
        parse_target(text)


def test_an_unknown_scheme_is_not_taken_for_a_folder():
    with pytest.raises(WorldstackError, match="must be a path, or s3://"), writing("gs://bucket/worlds", "b.zip"):
        pass


@pytest.mark.parametrize("changes", [{}, {"worlds": {}}])
def test_a_backup_that_holds_nothing_is_refused(tmp_path, changes):
    with (
        pytest.raises(WorldstackError, match="holds no world"),
        open_backup(write_backup(tmp_path / "b", b"", **changes)),
    ):
        pass
