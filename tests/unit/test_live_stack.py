"""Restores, forks and zips through the Python API. The keepers' store is in memory, and a restart is a boot on it."""

import json
import shutil
import zipfile
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import RELEASES
from support.memory_store import MemoryStore
from support.projects import ONE_SHARD
from support.snapshots import archetype_world, described, message, snapshot, write_backup
from worldstack import WorldstackError, WorldstackWarning, automation
from worldstack.keeper.backup import files
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.formats.backups import JobResult, Origin, StoredBackup
from worldstack.keeper.formats.journal import Checkpoint, KeeperError, Request
from worldstack.operations import deployed, live_stack, logs, restarting
from worldstack.operations.keeper_client import StoreContents, StoredWorld
from worldstack.operations.snapshots import stored_backups
from worldstack.operations.snapshots.zips import open_backup

ADA = snapshot(5, 5, "ada")
GRACE = snapshot(9, 9, "ada", "grace")
POOL = {"game": {"pool_size": 2}}


class Stack:
    """Stands in for a deployed stack's cluster and keepers."""

    def __init__(self, project, name):
        self.store = MemoryStore()
        self.stored = {}
        """The zip that each stored backup exports as."""
        self.descriptions = {}
        self.said = []
        self.live = automation.live_stack(project, name, report=self.said.append)
        self.plan = self.live.plan

    def repository(self, instance):
        return CheckpointRepository(self.store, instance, keep=12)

    def play(self, instance, world):
        self.store.save(self.repository(instance).snapshot_key(), world)
        self.repository(instance).prepare_boot("v1")

    def world(self, instance):
        return self.store.objects.get(self.repository(instance).snapshot_key(), ("", b""))[1]

    def read_store(self):
        worlds = {}
        for instance in self.game.instances:
            repository = self.repository(instance)
            worlds[instance] = StoredWorld(repository.load(), self.store.stat(repository.snapshot_key()))
        return StoreContents(worlds, {})

    def export_world(self, instance, into):
        try:
            with self.repository(instance).exporting() as (world, _):
                world.seek(0)
                shutil.copyfileobj(world, into)
        except KeeperError as error:
            raise WorldstackError(str(error)) from None

    def description(self, instance, image):
        return self.descriptions.get(image)

    def ask(self, instance, request, world=None):
        outcome = Checkpoint(request.kind, 0, image=request.image, request=request.id)
        try:
            self.repository(instance).ask(Request(outcome), number=request.number, content=world)
        except KeeperError as error:
            raise WorldstackError(str(error)) from None

    def withdraw(self, instances, request_id=""):
        for instance in instances:
            self.repository(instance).change(lambda journal: replace(journal, request=None))

    def backups(self):
        return list(self.stored)

    def export_backup(self, backup, instances, with_database, into):
        (path,) = [path for each, path in self.stored.items() if each.id == backup]
        into.write(Path(path).read_bytes())


@pytest.fixture
def new_stack(project, monkeypatch):
    project.write("world.toml", ONE_SHARD.format(project="arena"))
    stacks = {}

    def find(api_version, kind, namespace, selector=None):
        (stack,) = [each for each in stacks.values() if each.plan.namespace == namespace]
        return [each for each in stack.plan.objects if each["kind"] == kind]

    def keeper_client(game):
        stacks[game.name].game = game
        return nullcontext(stacks[game.name])

    def restart(game, names, report, force):
        for name in names:
            stacks[game.name].repository(name).prepare_boot("v1")

    def new_stack(name="test", **config):
        defaults = {"tier": "local", "backups": False, "pins": {"db": "none"}, "shards": POOL}
        config = {key: value for key, value in (defaults | config).items() if value is not None}
        project.configure(name, **config)
        stacks[name] = Stack(automation.Project.find(project.root), name)
        return stacks[name]

    monkeypatch.setattr(deployed, "Cluster", lambda _: SimpleNamespace(find=find, read=lambda _: None))
    monkeypatch.setattr(live_stack, "keeper_client", keeper_client)
    monkeypatch.setattr(restarting, "restart", restart)
    return new_stack


def test_a_world_goes_back_to_a_checkpoint_and_is_reset_and_the_others_stay(new_stack):
    stack = new_stack()
    stack.play("game", ADA)
    stack.play("game", GRACE)
    stack.play("game-2", GRACE)

    stack.live.restore("game", to=stack.live.checkpoints("game")[0].number)
    assert (stack.world("game"), stack.world("game-2")) == (ADA, GRACE)
    assert "game goes back to tick 5" in stack.said[0]
    assert "stay at the present, and may no longer match: game-2" in stack.said[0]

    stack.live.reset("game")
    assert (stack.world("game"), stack.world("game-2")) == (b"", GRACE)


def test_nothing_changes_if_the_confirmation_raises(new_stack, tmp_path):
    def decline(description):
        raise PermissionError(description)

    stack = new_stack()
    source = new_stack("source")
    stack.play("game", GRACE)
    source.play("game", ADA)
    before = dict(stack.store.objects)
    live = automation.LiveStack(stack.plan, confirm=decline)
    for change in (
        lambda: live.reset(),
        lambda: live.restore("game", to=1),
        lambda: live.restore_backup("game", backup=write_backup(tmp_path / "b.zip", ADA)),
        lambda: live.fork(source=source.live),
    ):
        with pytest.raises(PermissionError, match="kept as a checkpoint"):
            change()
    assert stack.store.objects == before


def test_a_time_that_is_older_than_every_checkpoint_goes_to_a_stored_backup(new_stack, tmp_path):
    stack = new_stack()
    stack.play("game", snapshot(9, 3000, "grace"))
    stack.stored[StoredBackup("aaaaaaaa", 1000, "here", 0)] = write_backup(tmp_path / "b.zip", ADA)
    with pytest.raises(WorldstackError, match="no checkpoint from 1970-01-01 00:00:01"):
        stack.live.restore("game", to=datetime.fromtimestamp(1, UTC))
    stack.live.restore("game", to=datetime.fromtimestamp(2000, UTC))
    assert stack.world("game") == ADA


@pytest.mark.parametrize(("later_by", "is_backup"), [(900, False), (18 * 3600, True)])
def test_a_time_goes_to_a_backup_that_is_much_nearer_than_a_checkpoint(new_stack, tmp_path, later_by, is_backup):
    stack = new_stack()
    in_checkpoint = snapshot(9, 3000, "grace")
    stack.play("game", in_checkpoint)
    stack.stored[StoredBackup("aaaaaaaa", 3000 + later_by, "here", 0)] = write_backup(tmp_path / "b.zip", ADA)
    stack.live.restore("game", to=datetime.fromtimestamp(3000 + later_by, UTC))
    assert stack.world("game") == (ADA if is_backup else in_checkpoint)


@pytest.mark.parametrize("wanted", ["aaaaaaaa", "1970-01-01T00:20Z", datetime.fromtimestamp(1200, UTC)])
def test_a_stored_backup_is_named_by_its_id_or_by_a_time(new_stack, tmp_path, wanted):
    stack = new_stack()
    stack.stored[StoredBackup("aaaaaaaa", 1000, "here", 0)] = write_backup(tmp_path / "a.zip", ADA)
    stack.stored[StoredBackup("bbbbbbbb", 2000, "here", 0)] = write_backup(tmp_path / "b.zip", GRACE)
    stack.live.restore_backup("game", backup=wanted)
    assert stack.world("game") == ADA
    stack.live.restore_backup("game", backup="latest")
    assert stack.world("game") == GRACE


def test_a_zip_has_its_worlds_though_their_descriptions_cannot_be_read(new_stack, tmp_path):
    def no_room(*_):
        raise WorldstackError("Insufficient cpu")

    stack = new_stack()
    stack.play("game", ADA)
    stack.description = no_room
    with pytest.warns(WorldstackWarning, match="lack the names.*Insufficient cpu"):
        written = stack.live.export(tmp_path / "zips", "game")
    with open_backup(written) as backup:
        assert backup.index.worlds["game"].size == len(ADA)


def test_a_time_without_a_zone_is_refused(new_stack):
    with pytest.raises(WorldstackError, match="has no time zone"):
        new_stack().live.restore("game", to=datetime(2026, 3, 1))


def test_a_request_that_fails_withdraws_those_before_it(new_stack):
    stack = new_stack()
    source = new_stack("source")
    stack.play("game", GRACE)
    source.play("game", ADA)
    source.store.save(source.repository("game-2").snapshot_key(), ADA[:-3])
    with pytest.raises(WorldstackError, match="is cut short"):
        stack.live.fork(source=source.live)
    stack.repository("game").prepare_boot("v1")
    assert stack.world("game") == GRACE
    assert stack.said[-1] == "Left as they were: game, game-2."


def test_a_fork_copies_the_worlds_but_not_into_their_own_stack_or_past_a_data_scope(new_stack):
    source = new_stack("source", data_scopes=["players"])
    source.play("game", ADA)
    with pytest.raises(WorldstackError, match="the same stack"):
        source.live.fork(source=source.live)
    with pytest.raises(WorldstackError, match="holds data of scope players"):
        new_stack("open").live.fork(source=source.live)
    copy = new_stack("copy", data_scopes=["players"])
    copy.play("game-2", GRACE)
    copy.live.fork(source=source.live)
    assert (copy.world("game"), copy.world("game-2")) == (ADA, b"")


def test_a_tier_with_no_store_writes_a_zip_in_the_format_of_the_releases(new_stack, tmp_path):
    stack = new_stack()
    stack.play("game", ADA)
    stack.play("game-2", GRACE)

    written = stack.live.export(tmp_path / "zips")

    assert [str(each) for each in (tmp_path / "zips").iterdir()] == [written]
    ours = json.loads(zipfile.ZipFile(written).read("index.json"))
    for release in RELEASES:
        theirs = json.loads(zipfile.ZipFile(release / "backup.zip").read("index.json"))
        theirs.pop("descriptions", None)  # Only a world that has been described has one.
        assert (list(ours), list(ours["worlds"]["game"])) == (list(theirs), list(theirs["worlds"]["game"]))
    stack.live.reset()
    stack.live.restore_backup(backup=written)
    assert (stack.world("game"), stack.world("game-2")) == (ADA, GRACE)


def test_a_world_that_cannot_be_read_is_left_out_of_the_zip_and_fails_the_command(new_stack, tmp_path):
    stack = new_stack()
    stack.store.save(stack.repository("game").snapshot_key(), ADA[:-3])
    with pytest.raises(WorldstackError, match="No backup was written"):
        stack.live.export(tmp_path / "zips")
    assert not list((tmp_path / "zips").iterdir())

    stack.play("game-2", GRACE)
    with pytest.raises(WorldstackError, match="game is not in it"):
        stack.live.export(tmp_path / "zips")
    (written,) = (tmp_path / "zips").iterdir()
    assert zipfile.ZipFile(written).namelist() == ["worlds/game-2", "index.json"]


def exported_world(stack, folder):
    with open_backup(stack.live.export(folder)) as backup:
        return backup.archive.read("worlds/game")


def test_a_zip_is_an_export_of_a_stored_backup_unless_that_has_older_copies_or_fails(new_stack, tmp_path, monkeypatch):
    stack = new_stack(backups=None)
    stack.play("game", GRACE)
    stack.stored[StoredBackup("aaaaaaaa", 1000, "here", 0)] = write_backup(tmp_path / "stored.zip", ADA)

    monkeypatch.setattr(stored_backups, "_run", lambda *_: JobResult("aaaaaaaa", is_current=True))
    assert exported_world(stack, tmp_path / "first") == ADA

    monkeypatch.setattr(stored_backups, "_run", lambda *_: JobResult("aaaaaaaa", is_current=False))
    assert exported_world(stack, tmp_path / "not-current") == GRACE

    monkeypatch.setattr(stored_backups, "_run", lambda *_: JobResult(None, ("the store is away",)))
    with pytest.warns(WorldstackWarning, match="(?s)straight from the stack.*the store is away"):
        assert exported_world(stack, tmp_path / "second") == GRACE


def test_an_export_that_arrives_damaged_is_not_written(new_stack, tmp_path, monkeypatch):
    stack = new_stack(backups=None)
    stack.stored[StoredBackup("aaaaaaaa", 1000, "here", 0)] = write_backup(tmp_path / "b.zip", ADA, checksum="0" * 64)
    monkeypatch.setattr(stored_backups, "_run", lambda *_: JobResult("aaaaaaaa", is_current=True))
    with pytest.raises(WorldstackError, match="does not match its checksum"):
        stack.live.export(tmp_path / "zips")
    assert not list((tmp_path / "zips").iterdir())


TAGGED = archetype_world({0: {"tag": message("7", "ada")}}, ["tag"])
SAVER = described(tag="ID text, Name text")


def zip_of(folder, world=TAGGED, description=SAVER):
    writer = files.BackupWriter(folder / "backup", Origin("test", "studio", "arena"))
    with writer.new_world("game", "game:old", description) as file:
        file.write(world)
    with (folder / "backup.zip").open("wb") as file:
        files.export_zip(writer.finish(), writer.folder, file)
    return folder / "backup.zip"


def deployed_with(stack, description):
    stack.descriptions[stack.plan.game.images["game"]] = description
    return stack


def test_a_restore_that_would_be_misread_is_refused_and_a_consent_serves_once(new_stack, tmp_path):
    inserted = described(tag="ID text, Title text, Name text")
    backup = zip_of(tmp_path)
    stack = deployed_with(new_stack(), inserted)
    with pytest.raises(WorldstackError, match=r"(?s)field Title is inserted.*saved by game:old") as refusal:
        stack.live.restore_backup("game", backup=backup)
    assert stack.world("game") == b""

    stack = deployed_with(new_stack(rehearsal={"accept": [str(refusal.value).split('"')[1]]}), inserted)
    stack.live.restore_backup("game", backup=backup)
    assert stack.world("game") == TAGGED
    with pytest.raises(WorldstackError, match="field Title is inserted"):
        stack.live.restore_backup("game", backup=backup)


@pytest.mark.parametrize(("saver", "is_doubted"), [(SAVER, False), (None, True)], ids=["described", "of 0.2.0"])
def test_a_harmless_restore_is_doubted_only_if_its_release_was_never_described(new_stack, tmp_path, saver, is_doubted):
    stack = deployed_with(new_stack(), described(tag="ID text, Nick text, Level integer", pet="Kind text"))
    stack.live.restore_backup("game", backup=zip_of(tmp_path, description=saver))
    assert stack.world("game") == TAGGED
    assert ("may not read it" in stack.said[0]) == is_doubted


def test_zips_are_looked_into_without_a_cluster(new_stack, tmp_path, monkeypatch):
    live = new_stack().live
    monkeypatch.setattr(deployed, "Cluster", lambda _: None)
    before = zip_of(tmp_path / "before")
    after = zip_of(tmp_path / "after", archetype_world({}, ["tag"]))

    (world,) = live.show(save=before, find="ada")
    assert world.found[0].components == {"tag": {"ID": "7", "Name": "ada"}}
    assert live.diff("game-*", before=before, after=after)[0].components["tag"].lost == 1
    with pytest.raises(WorldstackError, match=r"lobby: the backup has no such world\. It has game"):
        live.show("lobby", save=before)
    with pytest.raises(WorldstackError, match="game: its snapshot is cut short"):
        live.show(save=zip_of(tmp_path / "cut", TAGGED[:-9]))
    with pytest.raises(WorldstackError, match="The text to find has 0 characters"):
        live.show(save=before, find="")


def test_the_log_of_a_migration_that_failed_the_first_deploy_can_be_read(new_stack, monkeypatch):
    live = new_stack().live
    pods = [{"metadata": {"name": "migration-1", "creationTimestamp": "2026-03-01T14:30:00Z"}}]

    def find(api_version, kind, namespace, selector=None):
        return pods if kind == "Pod" else []

    monkeypatch.setattr(deployed, "Cluster", lambda _: SimpleNamespace(name="the cluster", find=find))
    monkeypatch.setattr(logs, "log_lines", lambda cluster, pod, **query: ["syntax error\n"])
    assert [line.text for line in live.logs("migration")] == ["syntax error\n"]

    pods.clear()
    with pytest.raises(WorldstackError, match="Stack test is not deployed"):
        live.logs("migration")
