"""What each image was last built from, so that `start --watch` builds only those whose code has changed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from worldstack.automation.images.build import checked_packages, node_architecture
from worldstack.automation.images.compiling import REPRODUCIBLE, tags_flag
from worldstack.automation.programs import run
from worldstack.cluster.api.client import Cluster
from worldstack.inputs.built_images import read_built_images
from worldstack.inputs.sources import Sources
from worldstack.planning.images import to_build

_FILES = "{{if .Module}}\t{{.Module.GoMod}}{{range .GoFiles}}\t{{.}}{{end}}{{range .EmbedFiles}}\t{{.}}{{end}}{{end}}"
_LISTED = '{{.ImportPath}}\t{{.BuildID}}\t{{.Dir}}\t{{join .Deps ","}}' + _FILES


class Code(NamedTuple):
    """All that one program is linked from."""

    build_ids: list[str]
    """Go's own digests of its packages."""
    paths: set[Path]
    """Their files and folders, outside the standard library."""

    def has_changed_since(self, moment: float) -> bool:
        try:
            return any(path.stat().st_mtime >= moment for path in self.paths)
        except FileNotFoundError:
            return True


class LastBuilds:
    def __init__(self) -> None:
        self._builds: dict[str, object] = {}

    @contextmanager
    def noting(self, sources: Sources) -> Iterator[set[str]]:
        """Gives the names of the images that are current. The block must build the others."""
        began = time.time()
        programs = _read_programs(sources)

        def build_of(name: str, image: str | None) -> object:
            """With its image, since a `worldstack build` in another terminal may note another."""
            return image, programs[name].build_ids, sources.config, sources.tier, sources.world

        yield {name for name in programs if build_of(name, sources.built_images.get(name)) == self._builds.get(name)}
        images = read_built_images(sources.project, sources.name)
        self._builds = {}
        for name, code in programs.items():
            if not code.has_changed_since(began):  # Otherwise the build may have read other code.
                self._builds[name] = build_of(name, images.get(name))


def _read_programs(sources: Sources) -> dict[str, Code]:
    packages = {name: folder.resolve() for name, folder in checked_packages(sources, to_build(sources)).items()}
    by_module: dict[Path, list[Path]] = {}
    for folder in packages.values():
        module = next((each for each in (folder, *folder.parents) if (each / "go.mod").exists()), folder)
        by_module.setdefault(module, []).append(folder)
    architecture = node_architecture(Cluster(sources.tier.context))
    by_folder: dict[Path, Code] = {}
    for module, folders in by_module.items():
        by_folder |= read_code(module, folders, architecture)
    return {name: by_folder[folder] for name, folder in packages.items()}


def read_code(module: Path, folders: list[Path], architecture: str) -> dict[Path, Code]:
    """For the program in each folder. Go compiles what has changed."""
    command = ["go", "list", "-export", "-deps", *REPRODUCIBLE, tags_flag(module), "-f", _LISTED, *map(str, folders)]
    # Go believes the shell's $PWD, which may reach the module through a symlink.
    listed = run(command, module, GOOS="linux", GOARCH=architecture, CGO_ENABLED="0", PWD=str(module))
    packages: dict[str, Code] = {}
    programs = {}
    for line in listed.splitlines():  # A package comes after all that it imports.
        import_path, build_id, folder, imports, *files = line.split("\t")
        paths = {Path(folder), *(Path(folder, each) for each in files)} if files else set()
        packages[import_path] = Code([build_id], paths)
        if Path(folder) in folders:
            program = programs[Path(folder)] = Code([], set())
            for name in (import_path, *imports.split(",")):
                program.build_ids.extend(packages[name].build_ids)
                program.paths.update(packages[name].paths)
    return programs
