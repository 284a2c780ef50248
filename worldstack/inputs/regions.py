"""The region that a game's own code sends commands to."""

import os
import re
from pathlib import Path

_NAMED = re.compile(rb'(?m)^(?:(?!//).)*?\bRegion(?::|\s*=)\s*"([a-z0-9-]+)"')


def regions_in_code(folder: Path) -> list[str]:
    """As the engine's templates write them: `Region: "us-west-2"`. Tests and other people's code are passed over."""
    found = set()
    for place, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name[0] not in "._" and name not in ("vendor", "node_modules")]
        for name in files:
            path = Path(place, name)
            if name.endswith(".go") and not name.endswith("_test.go") and path.is_file():
                found.update(_NAMED.findall(path.read_bytes()))
    return sorted(each.decode() for each in found)
