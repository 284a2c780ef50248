"""The checkout is installed in place, so a package that the wheel leaves out would fail no other quick test."""

import tomli

from support import ROOT


def test_the_wheel_has_every_package():
    listed = tomli.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for path in ROOT.glob("worldstack/**/*.py")}
    assert set(listed) == {".".join(folder.parts) for folder in folders} | {"worldstack.components"}
