"""Stores what later releases must open. Run it once for each release: ./dev test tests/cluster/record_release.py"""

import json
import shutil

from support import ROOT
from support.disasters import BACKUPS
from support.platform import one_shard_project
from support.players import Player
from support.releases import KEEPER_ARCHIVE
from support.sandbox import Stack
from worldstack import __version__
from worldstack.k8s.keeper.archive import keeper_files


def test_record(sandbox, project):
    (folder := ROOT / "tests/releases" / __version__).mkdir(parents=True)
    one_shard_project(sandbox, project, "stored")
    project.add_tiers(f'[kept]\nextends = "base"\nrouting.port = 80\ngate = true\n{BACKUPS}')
    pins = {"nats": "provision", "db": "provision", "otel": {"pulumi_secret": "collector"}}
    stack = Stack(sandbox, project, "kept", "stored-kept", tier="kept", tag="v1", pins=pins)
    stack.env["GITHUB_ACTOR"] = "ci"
    stack.pulumi("config", "set", "--secret", "--path", "worldstack:secrets.collector", "127.0.0.1:4317")
    stack.up()
    Player(f"http://stored.kept.test:{sandbox.web_port}/stored/game", "stored", "game").join("ada")
    stack.worldstack("restart", "--yes")

    shutil.copytree(project.root, folder / "project", ignore=shutil.ignore_patterns("state", "__*__"))
    shutil.copy(stack.worldstack("snapshot backup", "--to", project.root, stderr=-1).strip(), folder / "backup.zip")
    stack.worldstack("snapshot backup")
    shutil.make_archive(folder / "store", "zip", sandbox.folder / "backups")
    state = json.loads(stack.pulumi("stack", "export").replace(keeper_files()[1], KEEPER_ARCHIVE))
    for resource in state["deployment"]["resources"]:
        for path_on_this_machine in ("sourcePosition", "stackTrace"):
            resource.pop(path_on_this_machine, None)
    (folder / "state.json").write_text(json.dumps(state, separators=(",", ":")) + "\n")
    login = ["-n", "platform", "exec", "box", "--", "nats", "--server", stack.outputs()["addresses"]["nats"]]
    sandbox.kubectl(*login, "object", "get", "studio_stored_checkpoints", "game/journal.json", "--output=/tmp/journal")
    (folder / "journal.json").write_text(sandbox.kubectl(*login[:5], "cat", "/tmp/journal") + "\n")
    (folder / "commit.txt").write_text(sandbox.run("git", "rev-parse", "HEAD", cwd=ROOT))
    assert stack.outputs()["record"]
