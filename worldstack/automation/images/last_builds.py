"""What each image was last built from, so that `start --watch` builds only those whose code has changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from worldstack.automation.images.build import checked_packages, node_architecture
from worldstack.automation.images.compiling import REPRODUCIBLE, tags_flag
from worldstack.automation.programs import run
from worldstack.cluster.api.client import Cluster
from worldstack.inputs.go.files import go_files
from worldstack.inputs.sources import Sources
from worldstack.planning.images import to_build

_LISTED = '{{.ImportPath}}\t{{.BuildID}}\t{{.Dir}}\t{{join .Deps " "}}'


class LastBuilds:
    def __init__(self) -> None:
        self._inputs: dict[str, object] = {}

    @contextmanager
    def noting(self, sources: Sources) -> Iterator[set[str]]:
        """Gives the names of the images that are current. The block must build the others."""
        code = sources.world_file.parent
        saved_at = _modification_times(code)
        inputs = _read_inputs(sources)
        current = {name for name in inputs if inputs[name] == self._inputs.get(name)}
        self._inputs = {name: inputs[name] for name in current}
        yield current
        if _modification_times(code) == saved_at:  # Otherwise the build may have read other code.
            self._inputs = inputs


def _read_inputs(sources: Sources) -> dict[str, object]:
    packages = {name: folder.resolve() for name, folder in checked_packages(sources, to_build(sources)).items()}
    by_module: dict[Path, list[Path]] = {}
    for folder in packages.values():
        module = next((each for each in (folder, *folder.parents) if (each / "go.mod").exists()), folder)
        by_module.setdefault(module, []).append(folder)
    architecture = node_architecture(Cluster(sources.tier.context))
    ids: dict[Path, list[str]] = {}
    for module, folders in by_module.items():
        ids |= build_ids(module, folders, architecture)
    return {name: (ids[folder], sources.config, sources.tier, sources.world) for name, folder in packages.items()}


def build_ids(module: Path, folders: list[Path], architecture: str) -> dict[Path, list[str]]:
    """For each folder, Go's own digests of all that its program is linked from. Go compiles what has changed."""
    command = ["go", "list", "-export", "-deps", *REPRODUCIBLE, tags_flag(module), "-f", _LISTED, *map(str, folders)]
    listed = run(command, module, GOOS="linux", GOARCH=architecture, CGO_ENABLED="0")
    by_import_path = {}
    by_folder = {}
    for line in listed.splitlines():  # A package comes after all that it imports.
        import_path, build_id, folder, imports = line.split("\t")
        by_import_path[import_path] = build_id
        if Path(folder) in folders:
            by_folder[Path(folder)] = [by_import_path[each] for each in (import_path, *imports.split())]
    return by_folder


def _modification_times(code: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in go_files(code) if path.exists()}
