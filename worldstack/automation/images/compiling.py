"""Compiling one Go package into an image."""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from worldstack.automation.images.archive import PackedImage, pack
from worldstack.automation.images.base_files import VARIABLES, base_files
from worldstack.automation.programs import run
from worldstack.errors import WorldstackError, warn
from worldstack.options.pods import NOBODY

# Without the paths, commit and build ID that Go would stamp in, the binary changes only when its code does.
REPRODUCIBLE = ("-trimpath", "-buildvcs=false", "-ldflags=-s -w -buildid=")
_IF_IT_HAS_C = "{{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}"


def compile_image(package: Path, entrypoint: str, architecture: str) -> PackedImage:
    target = {"GOOS": "linux", "GOARCH": architecture}
    tags = tags_flag(package)
    with tempfile.TemporaryDirectory(prefix="worldstack-") as scratch, ThreadPoolExecutor() as pool:
        binary = Path(scratch, "program")
        command = ["go", "build", *REPRODUCIBLE, tags, "-o", str(binary), "."]
        building = pool.submit(run, command, package, **target, CGO_ENABLED="0")
        _warn_of_c_code(package, tags, target)
        building.result()
        program = binary.read_bytes()
    if not program.startswith(b"\x7fELF"):
        raise WorldstackError(f"{package} is a library, not a program: it has no package main.")
    files = {**base_files(), entrypoint: program}
    return pack(files, architecture, Entrypoint=[entrypoint], User=str(NOBODY), Env=VARIABLES)


def tags_flag(package: Path) -> str:
    """`timetzdata` links Go's own time zones in. The flag replaces any in GOFLAGS, so it repeats those tags."""
    users_tags = re.findall(r"-tags=([\w.,]+)", run(["go", "env", "GOFLAGS"], package))
    return "-tags=" + ",".join([*users_tags[-1:], "timetzdata"])


def _warn_of_c_code(package: Path, tags: str, target: dict[str, str]) -> None:
    """Some such packages fall back on Go, and others on a stub. Nothing tells the two apart."""
    command = ["go", "list", "-e", "-deps", "-buildvcs=false", tags, "-f", _IF_IT_HAS_C, "."]
    for name in run(command, package, **target, CGO_ENABLED="1").split():
        warn(
            f"The Go package {name} has C code, which is left out: worldstack builds without cgo, whatever "
            "CGO_ENABLED says. What takes its place may be a stub that fails when it is used. Use a package in pure "
            "Go, or build that image yourself and name it in `image`."
        )
