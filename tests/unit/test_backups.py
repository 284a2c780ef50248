import hashlib
import json
import zipfile

import pytest

from worldstack import WorldstackError
from worldstack.snapshots.backups import open_backup
from worldstack.snapshots.checkpoints import parse_target
from worldstack.snapshots.places import writing

WORLD = b"\x08\x07\x12\x02\x08\x01"


def write_backup(path, content=WORLD, **changes):
    """Version 1 of the format, written without the code under test, so that later releases must still open it."""
    member = {"file": "worlds/game", "sha256": hashlib.sha256(WORLD).hexdigest(), "size": len(WORLD), "image": "game:1"}
    index = {"version": 1, "created": "2026-01-01T00:00:00Z", "stack": "s", "organization": "o", "project": "p"}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("worlds/game", content)
        archive.writestr("index.json", json.dumps(index | {"worlds": {"game": member}, "database": None} | changes))
    return str(path)


def test_a_version_1_backup_opens(tmp_path):
    with open_backup(write_backup(tmp_path / "b.zip")) as backup:
        assert backup.archive.read(backup.index.worlds["game"].file) == WORLD


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"content": b"other"}, "does not match its checksum"),
        ({"version": 2, "worlds": 0}, "newer worldstack"),
        ({"worlds": 0}, "index"),
    ],
)
def test_a_backup_that_cannot_be_trusted_is_refused(tmp_path, changes, problem):
    with pytest.raises(WorldstackError, match=problem), open_backup(write_backup(tmp_path / "b.zip", **changes)):
        pass


def test_a_backup_cut_short_anywhere_is_refused(tmp_path):
    write_backup(path := tmp_path / "b.zip")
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
