"""What the keeper uses of its own machine. The simulation has another."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from worldstack.keeper.formats.paths import SCRATCH


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Gives a draft to write, which then takes the place of `path`. So a reader never finds half of a file."""
    draft = path.with_name(f"{path.name}.draft")
    with draft.open("wb") as file:
        yield file
    draft.replace(path)


class Host:
    _spare = Path(SCRATCH, "spare")

    def now(self) -> float:
        """The wall clock, since the engine stamps its saves by it, and it moves on while a machine is frozen."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def temporary_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def keep_spare(self, world: IO[bytes]) -> None:
        """A copy on the pod's own disk, for a boot when the store has no room for one."""
        world.seek(0)
        with replacing(self._spare) as copy:
            shutil.copyfileobj(world, copy)

    def open_spare(self) -> IO[bytes] | None:
        return self._spare.open("rb") if self._spare.exists() else None

    def drop_spare(self) -> None:
        self._spare.unlink(missing_ok=True)
