"""The keeper and nats-py, as one zipapp."""

import base64
import io
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from worldstack.names import digest

ARCHIVE, SCRIPT = "keeper.pyz", "start.sh"

_KEEPER = Path(__file__).parents[2] / "keeper"
_MAIN = "from worldstack.keeper.commands import main\n\nmain()\n"


@cache
def keeper_files() -> tuple[str, str, str]:
    """A digest of the sources, the archive in base64, and the shard container's script."""
    library = Path(str(getattr(find_spec("nats"), "origin", ""))).parent
    paths = {f"worldstack/keeper/{path.relative_to(_KEEPER).as_posix()}": path for path in _KEEPER.rglob("*.py")}
    parts = [*library.glob("*.py"), *library.glob("aio/*.py"), *library.glob("protocol/*.py"), library / "js/api.py"]
    paths |= {f"nats/{path.relative_to(library).as_posix()}": path for path in parts}
    # As text, so that a checkout with other line ends gives the same pods.
    sources = {name: path.read_text(encoding="utf-8") for name, path in sorted(paths.items())}
    sources |= {"__main__.py": _MAIN, "worldstack/__init__.py": ""}
    sources["nats/js/__init__.py"] = "from nats.js import api\n"  # The rest of it would only cost time and memory.
    script, archive = (_KEEPER / "sidecar" / SCRIPT).read_text(encoding="utf-8"), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, text in sources.items():
            (member := zipfile.ZipInfo(name)).create_system = 3  # Unix, wherever this runs.
            zipped.writestr(member, text, zipfile.ZIP_DEFLATED)
    return digest("".join([script, *sources.values()])), base64.b64encode(archive.getvalue()).decode(), script
