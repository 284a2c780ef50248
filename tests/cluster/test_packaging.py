"""worldstack as users install it: in a clean environment, outside this checkout."""

import shutil
import sys

import pytest

from support import ARENA, ROOT
from support.players import Player


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_and_init_give_an_answering_game(sandbox, game, tmp_path, origin):
    source, repository = tmp_path / "source", tmp_path / "game"
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pyc*"))
    if origin == "wheel":
        sandbox.run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        shutil.rmtree(source)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        commit = "git init -q && git add . && git -c user.name=ci -c user.email=ci@example.com commit -qm -"
        sandbox.run("sh", "-c", commit, cwd=source)
        requirement = f"git+{source.as_uri()}"
    shutil.copytree(ARENA, repository)
    (repository / "world.toml").write_text(f'organization = "example"\nproject = "{game}"\n[[shards]]\nid = "game"\n')
    (repository / "components").mkdir()
    (repository / "components/__init__.py").write_text("raise ImportError('the user has a package of this name')")
    (state := tmp_path / "state").mkdir()
    venv = repository / ".venv"
    env = {"PULUMI_BACKEND_URL": f"file://{state}", "PATH": f"{venv}/bin:{sandbox.env['PATH']}"}

    def run(*command, **variables):
        return sandbox.run(*command, cwd=repository, env=env | variables)

    run(sys.executable, "-m", "venv", venv)
    run("pip", "install", "--quiet", "--no-compile", requirement)  # Compiling would take most of the test.
    (installed,) = venv.glob("lib/*/site-packages/worldstack-*")
    assert (installed / "top_level.txt").read_text() == "worldstack\n"
    assert (installed.parent / "worldstack/py.typed").exists()
    assert run("worldstack", "--version").split()[1] in installed.name

    run("worldstack", "init")
    run("pip", "install", "--quiet", "--dry-run", "--no-deps", "--requirement=requirements.txt")
    completion = {"_WORLDSTACK_COMPLETE": "complete_bash", "COMP_WORDS": "worldstack up st", "COMP_CWORD": "2"}
    assert run("worldstack", **completion) == "staging\n"
    run("worldstack", "build", "local")
    run("pulumi", "stack", "init", "local")
    assert f"/example/{game}/game" in run("pulumi", "up", "--yes", "--skip-preview")

    Player(f"http://localhost:{sandbox.web_port}/{game}/game", game, "game", "example").join("ada")
    sandbox.kubectl("delete", "namespace", f"{game}-local", "--wait=false")
