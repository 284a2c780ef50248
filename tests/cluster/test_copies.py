"""A copy of a world or a database is whole where it arrives, or is refused."""

import os
import zipfile

import pytest

from support.servers import slow_link
from support.snapshots import snapshot, write_backup


@pytest.mark.long
def test_backups_restores_and_forks_arrive_whole_over_a_slow_link(new_stack, game, tmp_path):
    """The worlds are stopped, so that their bytes stay as they were written here."""
    source = new_stack("source", pins={"db": "provision"}, stopped=["game"])
    copy = new_stack("copy", pins={"nats": "provision"}, stopped=["game"])
    source.apply()
    copy.apply()
    world = snapshot(7, 1, os.urandom(10_000_000).hex())
    source.sandbox.nats("object", "add", bucket := f"studio_{game}_game_snapshot")
    source.sandbox.put_object(bucket, "snapshot", world)

    def psql(query):
        return source.kubectl("exec", f"{game}-db-0", "--", "psql", "-U", "postgres", game, "-Atc", query)

    psql("create table noise as select sha512(n::text::bytea) from generate_series(1, 200000) n")
    with slow_link(source.sandbox, tmp_path) as slow:
        backup = source.worldstack("snapshot backup", "--to", tmp_path, env=slow, stderr=-1).strip()
        assert zipfile.ZipFile(backup).read("worlds/game") == world
        psql("truncate noise")
        source.worldstack("snapshot restore", "--from", backup, "--yes", env=slow)
        assert psql("select count(*) from noise") == "200000\n"
        copy.worldstack("snapshot fork", "--from=source", "--yes", env=slow)

    copy.configure(stopped=[])
    copy.apply()
    copy.player().expect(world[-20_000_002:-2].decode())


def test_a_snapshot_that_is_not_whole_is_neither_restored_nor_backed_up(stack, game, tmp_path):
    whole = snapshot(7, 1, "x" * 1000)
    stack.sandbox.nats("object", "add", bucket := f"studio_{game}_checkpoints")
    stack.sandbox.put_object(bucket, "game,00000001,000000000007,1,500,restored,,", whole[:500])
    stack.sandbox.put_object(bucket, "game,00000002,000000000000,1,0,reset,,", b"")
    stack.apply()
    stack.player().join("ada")
    before = stack.pod_uids()

    for length in (len(whole) - 1, 500, 7):
        backup = write_backup(tmp_path / "cut.zip", whole[:length])
        assert "is cut short" in stack.worldstack("snapshot restore", "--from", backup, "--yes", status=2)
    assert "is cut short" in stack.worldstack("snapshot restore", "game", "--to=1", "--yes", status=2)
    assert stack.pod_uids() == before

    stack.kubectl("scale", stack.shard, "--replicas=0")
    stack.kubectl("wait", "--for=delete", "pod", "--selector=worldstack.dev/instance=game")
    stack.save_snapshot(whole[:500])
    assert "is cut short" in stack.worldstack("snapshot backup", "--to", tmp_path / "backups", status=2)
    assert not list((tmp_path / "backups").iterdir())


def test_a_stack_that_has_saved_nothing_gives_no_backup(new_stack, tmp_path):
    stack = new_stack(stopped=["game"])
    stack.apply()
    assert "No backup was written" in stack.worldstack("snapshot backup", "--to", tmp_path / "backups", status=2)
    assert not list((tmp_path / "backups").iterdir())
