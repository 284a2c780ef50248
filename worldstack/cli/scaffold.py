"""`worldstack init`: a Pulumi project for a game's repository."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path
from string import Template

from worldstack.errors import WorldstackError
from worldstack.files import read_text
from worldstack.inputs.regions import regions_in_code
from worldstack.inputs.schemas import schemas
from worldstack.inputs.tiers import Tier
from worldstack.world import load_world

_TEMPLATES = Path(__file__).with_name("templates")
_SANDBOX_BACKUPS = 'backups = { store = "rest:http://backups.sandbox:8000", key = "sandbox" }'


def write_project(
    folder: Path, world_file: Path, context: str | None, github: bool, region: str | None = None
) -> list[str]:
    """Write the files that are missing, and return what to tell the user."""
    if not world_file.is_file():
        raise WorldstackError(f"There is no {world_file} here. Run this in the game's folder, or give --world.")
    world = load_world(world_file)
    context, load = _local_cluster(context or _current_context())
    repository = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    inside = folder.relative_to(repository)
    region = _region(region, world_file.parent)
    values = {
        "folder": json.dumps(inside.as_posix()),
        "requirements_file": json.dumps((inside / "requirements.txt").as_posix()),
        "go_module": json.dumps(_go_module(world_file.resolve().parent, repository)),
        # JSON's strings and lists are also TOML's and YAML's.
        "name": json.dumps(world.project),
        "world": json.dumps(Path(os.path.relpath(world_file, folder)).as_posix()),
        "region": json.dumps(region),
        "context": json.dumps(context),
        "load": json.dumps(load),
        "port": "18080" if context == "sandbox" else "8080",
        "local_backups": _SANDBOX_BACKUPS if context == "sandbox" else "backups = false",
        "requirements": _requirements(),
    }
    files = _filled(_TEMPLATES / "project", Path(), values)
    files |= {Path("stacks/schemas", name): text for name, text in schemas().items()}
    if github:
        files |= _filled(_TEMPLATES / "github", Path(os.path.relpath(repository / ".github", folder)), values)
    for path in map(Path, ("Pulumi.yaml", "__main__.py", "requirements.txt")):
        if (folder / path).exists() and b"worldstack" not in (folder / path).read_bytes():
            raise WorldstackError(
                f"{path} exists and is not worldstack's, so nothing was written. Give the project its own folder:\n"
                f"  mkdir deploy && cd deploy && worldstack init --world {Path('..', world_file)}"
            )
    lines = _vendor_wheel(folder, files) if github else []
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        try:
            with (folder / path).open("x", encoding="utf-8") as file:
                file.write(text)
            lines.append(f"Wrote {path}")
        except FileExistsError:
            lines.append(f"Kept  {path}")
    return [
        *lines,
        "",
        f'The local tier uses the context "{context}". Each tier has the region "{region}".',
        "Add .venv and __pycache__ to .gitignore.",
        "To run the game, with Pulumi's state in a local file:",
        "  pulumi login --local && export PULUMI_CONFIG_PASSPHRASE=",
        "  worldstack start local",
    ]


def _go_module(game: Path, repository: Path) -> str:
    """The same Go gives the same digests, so CI takes the version that go.mod names."""
    folder = next((each for each in (game, *game.parents) if (each / "go.mod").is_file()), game)
    return Path(os.path.relpath(folder / "go.mod", repository)).as_posix()


def _region(given: str | None, game: Path) -> str:
    named = [given] if given else regions_in_code(game)
    if not named:
        return str(Tier.model_fields["region"].default)
    if len(named) > 1:
        raise WorldstackError(f"The game's code names the regions {' and '.join(named)}. Choose one with --region.")
    if not re.fullmatch("[a-z0-9-]+", named[0]):
        raise WorldstackError(f'--region: "{given}" must be lowercase letters, digits and hyphens.')
    return named[0]


def _vendor_wheel(folder: Path, files: dict[Path, str]) -> list[str]:
    """A runner has no path of this machine, so a worldstack that came from one goes into the repository as a wheel."""
    path = Path("requirements.txt")
    text = read_text(folder / path) if (folder / path).exists() else files[path]
    local = re.search(r"(?m)^(worldstack @ |git\+)file:\S+", text)
    if not local:
        return []
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir=vendor", local[0]]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise WorldstackError(f"Nothing was written, as no wheel could be made of {local[0]}:\n{done.stderr.strip()}")
    wheel = f"vendor/worldstack-{distribution('worldstack').version}-py3-none-any.whl"
    files[path] = text.replace(local[0], f"./{wheel}")
    lines = [f"Wrote {wheel}"]
    if (folder / path).exists():
        lines.append(f"In {path}, put ./{wheel} in place of {local[0]}, which no runner has.")
    return lines


def _filled(templates: Path, target: Path, values: dict[str, str]) -> dict[Path, str]:
    files = {}
    for path in sorted(templates.rglob("*.in")):
        template = Template(path.read_text(encoding="utf-8"))
        files[target / path.relative_to(templates).with_suffix("")] = template.substitute(values)
    return files


def _current_context() -> str:
    try:
        return subprocess.run(["kubectl", "config", "current-context"], capture_output=True, text=True).stdout.strip()
    except OSError:  # kubectl is not installed.
        return ""


def _local_cluster(context: str) -> tuple[str, list[str]]:
    """The context and its load command. One that is not known to be local may be production, and is never taken."""
    tool, _, cluster = context.partition("-")
    if context == "sandbox":
        return context, ["sandbox-load", "{archive}"]
    if tool == "kind" and cluster:
        return context, ["kind", "load", "image-archive", "{archive}", "--name", cluster]
    if context == "minikube":
        return context, ["minikube", "image", "load", "{archive}"]
    cluster = cluster if tool == "k3d" and cluster else "worldstack"
    # In its usual mode, k3d exits with 0 when an import fails.
    return f"k3d-{cluster}", ["k3d", "image", "import", "{archive}", "--cluster", cluster, "--mode=direct"]


def _requirements() -> str:
    """This very worldstack, from wherever it was installed, and the Pulumi SDK and provider that it is tested with."""
    installed = distribution("worldstack")
    lines = [
        f"worldstack=={installed.version}",
        *(each for each in installed.requires or [] if each.startswith("pulumi")),
    ]
    if origin := json.loads(installed.read_text("direct_url.json") or "{}"):
        vcs = origin.get("vcs_info")
        # Older pips refuse a name before git+file:.
        lines.insert(0, f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else f"worldstack @ {origin['url']}")
    return "\n".join(lines)
