"""worldstack as users install it: in a clean environment, outside this checkout."""

import shutil
import sys

import pytest

from support import ARENA, ROOT
from support.players import Player


@pytest.mark.before_release
@pytest.mark.long
def test_an_install_from_git_or_a_wheel_and_init_give_an_answering_game(sandbox, game, tmp_path):
    source, repository = tmp_path / "source", tmp_path / "game"
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pyc*"))
    commit = "git init -q && git add . && git -c user.name=ci -c user.email=ci@example.com commit -qm -"
    sandbox.run("sh", "-c", commit, cwd=source)
    sandbox.run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    shutil.copytree(ARENA, repository)
    (repository / "world.toml").write_text(f'organization = "example"\nproject = "{game}"\n[[shards]]\nid = "game"\n')
    (repository / "components").mkdir()
    (repository / "components/__init__.py").write_text("raise ImportError('the user has a package of this name')")
    state = tmp_path / "state"
    state.mkdir()
    venv = repository / ".venv"
    env = {"PULUMI_BACKEND_URL": f"file://{state}", "PATH": f"{venv}/bin:{sandbox.env['PATH']}", "PYTHONPATH": ""}

    def run(*command, **variables):
        return sandbox.run(*command, cwd=repository, env=env | variables)

    def install(*arguments):
        """Gives the package's files, once the requirements that `init` writes for it have been found to install."""
        run("pip", "install", "--quiet", "--no-compile", *arguments)  # Compiling would take most of the test.
        (repository / "requirements.txt").unlink(missing_ok=True)
        run("worldstack", "init")
        run("pip", "install", "--quiet", "--dry-run", "--no-deps", "--requirement=requirements.txt")
        return {path: path.read_bytes() for path in venv.glob("lib/*/*/worldstack/**/*.*") if path.suffix != ".pyc"}

    run(sys.executable, "-m", "venv", venv)
    from_git = install(f"git+{source.as_uri()}")
    shutil.rmtree(source)
    assert install("--force-reinstall", "--no-deps", wheel) == from_git
    (installed,) = venv.glob("lib/*/site-packages/worldstack-*")
    assert (installed / "top_level.txt").read_text() == "worldstack\n"
    assert (installed.parent / "worldstack/py.typed").exists()
    assert run("worldstack", "--version").split()[1] in installed.name

    completion = {"_WORLDSTACK_COMPLETE": "complete_bash", "COMP_WORDS": "worldstack up st", "COMP_CWORD": "2"}
    assert run("worldstack", **completion) == "staging\n"
    run("worldstack", "build", "local")
    run("pulumi", "stack", "init", "local")
    assert f"/example/{game}/game" in run("pulumi", "up", "--yes", "--skip-preview")

    Player(f"http://localhost:{sandbox.web_port}/{game}/game", game, "game", "example").join("ada")
    sandbox.clear(f"{game}-local")
