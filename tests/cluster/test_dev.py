"""The README's commands, on a second sandbox, from a checkout with nothing beside it."""

import shutil
import tempfile

import pytest

from support import ROOT
from support.docs import examples
from support.players import Player
from support.sandbox import Sandbox, eventually, free_ports


@pytest.fixture
def laptop():
    laptop = Sandbox(tempfile.mkdtemp(prefix="worldstack-"), free_ports(3), with_crds=False)
    yield laptop
    laptop.control("down")
    shutil.rmtree(laptop.folder)


@pytest.mark.long
def test_dev_up_survives_being_killed_and_keeps_the_world_through_down(laptop, sandbox, project):
    # The toolchain is this checkout's, and the project a copy, since `up` notes there which images it built.
    shutil.copytree(ROOT / "examples", project.root / "examples")
    shutil.copy(ROOT / "stacks/Pulumi.local.yaml", project.root / "stacks")
    project.write("stacks/tiers.toml", (ROOT / "stacks/tiers.toml").read_text().replace("18080", str(laptop.web_port)))
    laptop.env["WORLDSTACK_PROJECT"] = str(project.root)
    dev = ROOT / "dev"

    laptop.kill_midway(dev, "up", at="Created StatefulSet/")

    url = f"http://localhost:{laptop.web_port}/example/arena/game"
    assert url + "\n" in laptop.run(dev, "up")
    player = Player(url, "arena", "game", "example")
    (tour,) = examples("sh", having="./dev env")
    player.expect()
    laptop.run("bash", "-ec", tour.replace("./dev", str(dev)).replace("18080", str(laptop.web_port)), cwd=project.root)
    player.expect("ada")

    laptop.run(dev, "down")
    with pytest.raises(ConnectionRefusedError):
        player.players()
    laptop.run(dev, "down")
    laptop.run(dev, "up")
    player.expect("ada")
    assert (project.root / "stacks/Pulumi.local.yaml").read_text() == (ROOT / "stacks/Pulumi.local.yaml").read_text()

    # The other sandbox has a context of the same name.
    elsewhere = (
        f'eval "$({dev} env)"; KUBECONFIG={sandbox.env["KUBECONFIG"]} pulumi up --stack local --yes --skip-preview'
    )
    assert "was created on another cluster" in laptop.run("bash", "-c", elsewhere, cwd=project.root, status=None)
    eventually(lambda: player.players() == ["ada"])
