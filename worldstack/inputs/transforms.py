"""The project's own Python, which may add and change a stack's objects."""

import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worldstack.errors import WorldstackError
from worldstack.files import read_text
from worldstack.k8s.objects.common import Manifest
from worldstack.world import World


@dataclass(frozen=True)
class StackInfo:
    """What a transform is told about the stack."""

    name: str
    tier: str
    namespace: str
    world: World
    config: Mapping[str, Any]
    """As it was written, other tools' keys included."""


@dataclass(frozen=True)
class Transform:
    name: str
    path: Path
    text: str
    function: Callable[[list[Manifest], StackInfo], Any]

    def __call__(self, objects: list[Manifest], stack: StackInfo) -> Any:
        with _running(self.name, self.path):
            result = self.function(objects, stack)
            if result is None:  # It has changed the objects in place.
                return objects
            if isinstance(result, Iterator):
                return list(result)
            return result


def load_transform(root: Path, name: str) -> Transform:
    path = root / name
    if not path.is_file():
        raise WorldstackError(f'transforms: there is no file "{name}". The path starts at Pulumi.yaml\'s folder.')
    with _running(name, path):
        function = runpy.run_path(str(path)).get("transform")
    if not callable(function):
        raise WorldstackError(f"{name}: has no function `transform(objects, stack)`.")
    return Transform(name, path, read_text(path), function)


@contextmanager
def _running(name: str, path: Path) -> Iterator[None]:
    """A transform may import the files beside it. What it prints must not end up among the rendered objects."""
    sys.path.insert(0, str(path.parent))
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:  # noqa: BLE001 It is anyone's code.
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(path)]
        place = f"{name}, line {lines[-1]}" if lines else name
        raise WorldstackError(f"{place}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(str(path.parent))
