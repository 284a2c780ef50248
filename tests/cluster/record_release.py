"""Stores what later releases must open. Run it once for each release: ./dev test tests/cluster/record_release.py"""

import json
import shutil

from support import ROOT
from support.disasters import BACKUPS
from support.releases import KEEPER_ARCHIVE
from support.stacks import Game
from worldstack import __version__
from worldstack.k8s.keeper.archive import keeper_files


def test_record(sandbox, tmp_path):
    folder = ROOT / "tests/releases" / __version__
    folder.mkdir(parents=True)
    game = Game(sandbox, tmp_path / "project", "stored")
    project = game.project
    pins = {"nats": "provision", "db": "provision", "otel": {"pulumi_secret": "collector"}}
    stack = game.new_stack("kept", tier=f"routing.port = 80\n{BACKUPS}", pins=pins, rehearsal=True)
    stack.env["GITHUB_ACTOR"] = "ci"
    stack.set_secret("collector", "127.0.0.1:4317")
    stack.up()
    stack.player().join("ada")
    stack.worldstack("restart", "--yes")

    shutil.copytree(project.root, folder / "project", ignore=shutil.ignore_patterns("state", "__*__"))
    shutil.copy(stack.back_up("--to", project.root), folder / "backup.zip")
    stack.worldstack("snapshot backup")
    shutil.make_archive(folder / "store", "zip", sandbox.folder / "backups")
    state = json.loads(stack.pulumi("stack", "export").replace(keeper_files()[1], KEEPER_ARCHIVE))
    for resource in state["deployment"]["resources"]:
        for path_on_this_machine in ("sourcePosition", "stackTrace"):
            resource.pop(path_on_this_machine, None)
    (folder / "state.json").write_text(json.dumps(state, separators=(",", ":")) + "\n")
    login = ["-n", "platform", "exec", "box", "--", "nats", "--server", stack.outputs()["addresses"]["nats"]]
    for name in ("journal.json", "lease.json", "components.json"):
        sandbox.kubectl(*login, "object", "get", "studio_stored_checkpoints", f"game/{name}", f"--output=/tmp/{name}")
        (folder / name).write_text(sandbox.kubectl(*login[:5], "cat", f"/tmp/{name}") + "\n")
    (folder / "commit.txt").write_text(sandbox.run("git", "rev-parse", "HEAD", cwd=ROOT))
    assert stack.outputs()["record"]
