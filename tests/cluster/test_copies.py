"""A copy of a world or a database is whole where it arrives, or is refused."""

import os
import zipfile

import pytest

from support.servers import slow_link
from support.snapshots import snapshot, write_backup


def test_a_snapshot_that_is_not_whole_is_neither_restored_nor_backed_up(stack, game, tmp_path):
    whole = snapshot(7, 1, "x" * 1000)
    bucket = f"studio_{game}_checkpoints"
    stack.sandbox.nats("object", "add", bucket)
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


@pytest.mark.before_release
@pytest.mark.long
def test_backups_restores_and_forks_arrive_whole_over_a_slow_link(new_stack, game, tmp_path):
    """The worlds are stopped, so that their bytes stay as they were written here."""
    source = new_stack("source", pins={"db": "provision"}, stopped=["game"])
    copy = new_stack("copy", pins={"nats": "provision"}, stopped=["game"])
    source.apply()
    copy.apply()
    world = snapshot(7, 1, os.urandom(10_000_000).hex())
    bucket = f"studio_{game}_game_snapshot"
    source.sandbox.nats("object", "add", bucket)
    source.sandbox.put_object(bucket, "snapshot", world)

    source.psql("create table noise as select sha512(n::text::bytea) from generate_series(1, 200000) n")
    with slow_link(source.sandbox, tmp_path) as slow:
        backup = source.back_up("--to", tmp_path, env=slow)
        assert zipfile.ZipFile(backup).read("worlds/game") == world
        source.psql("truncate noise")
        source.worldstack("snapshot restore", "--from", backup, "--yes", env=slow)
        assert source.psql("select count(*) from noise") == "200000\n"
        copy.worldstack("snapshot fork", "--from=source", "--yes", env=slow)

    copy.configure(stopped=[])
    copy.apply()
    copy.player().expect(world[-20_000_002:-2].decode())


@pytest.mark.before_release
@pytest.mark.long
def test_a_hundred_worlds_are_backed_up(new_stack, game, tmp_path):
    """They are stopped, since two cores cannot run them, so their saves are written here."""
    names = ["game", *(f"game-{number}" for number in range(2, 101))]
    stack = new_stack(tier="routing.host = '{project}.test'", shards={"game": {"pool_size": 100}}, stopped=names)
    stack.sandbox.apply(*stack.project.plan().objects)
    save = r"""
        for bucket; do
            nats object add "$bucket"
            length=$(printf %o ${#bucket})
            printf "\010\007\022\002\010\001\032\\$length$bucket\040\001" |
                nats object put "$bucket" --name snapshot --force
        done"""
    stack.sandbox.nats_shell(save, *(f"studio_{game}_{name}_snapshot" for name in names))

    backup = zipfile.ZipFile(stack.back_up("--to", tmp_path))

    assert all(backup.read(f"worlds/{name}")[:-2].endswith(f"_{name}_snapshot".encode()) for name in names)
