"""What each image was last built from, so that `start --watch` builds only those whose code has changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from worldstack.automation.images.build import code_digests
from worldstack.inputs.go.files import go_files
from worldstack.inputs.sources import Sources


class LastBuilds:
    def __init__(self) -> None:
        self._inputs: dict[str, object] = {}

    @contextmanager
    def noting(self, sources: Sources) -> Iterator[set[str]]:
        """Gives the names of the images that are current. The block must build the others."""
        code = sources.world_file.parent
        saved_at = _times_of_saving(code)
        settings = (sources.config, sources.tier, sources.world)
        inputs: dict[str, object] = {name: (digest, settings) for name, digest in code_digests(sources).items()}
        current = {name for name in inputs if inputs[name] == self._inputs.get(name)}
        self._inputs = {name: inputs[name] for name in current}
        yield current
        if _times_of_saving(code) == saved_at:  # Otherwise the build may have read other code.
            self._inputs = inputs


def _times_of_saving(code: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in go_files(code) if path.exists()}
