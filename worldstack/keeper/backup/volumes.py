"""Filling a service's empty volume from a backup.

The backup is restored to a folder of its own on the volume, which a later try carries on with, and is then moved into
place. So a restore never writes to a file that the service could have used.
"""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from worldstack.keeper.backup.recovery import announcement
from worldstack.keeper.backup.restic import Repository
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.paths import CUT_OFF, RECOVERING
from worldstack.keeper.host import replacing
from worldstack.keeper.reporting.paging import say

_BLOCK = 1 << 20


def recover_volume(repository: Repository, volume: Path) -> None:
    """Fill the volume if it is empty, or finish a restore that was cut off. A volume in use stays as it is."""
    marker = volume / RECOVERING
    if staged := _unfinished_move(volume):
        _move_into_place(staged, volume)
        return
    if not is_empty(volume) and not _is_cut_off_in_place(repository, volume):
        if marker.exists():
            say("the volume has been used since a restore of it began, so it stays as it is")
            marker.unlink()
        return
    backup = repository.recovery_source(repository.backups())
    if not backup:
        marker.unlink(missing_ok=True)
        return
    say(announcement("the volume", backup))
    staged = volume / f"{RECOVERING}.{backup.id}"
    repository.restore(backup.id, staged)
    if not is_empty(volume):
        aside = Path(tempfile.mkdtemp(prefix=CUT_OFF, dir=volume))
        _move_contents(volume, aside)
        say(f"what an earlier restore left is now in {aside.name}, which is yours to delete")
    _write_marker(volume, staged)
    _move_into_place(staged, volume)


def is_empty(volume: Path) -> bool:
    return not _contents(volume)


def may_be_half_restored(volume: Path) -> bool:
    return bool(_unfinished_move(volume)) or _looks_cut_off_in_place(volume)


def _write_marker(volume: Path, staged: Path) -> None:
    """Record, in one atomic step, which folder is about to be moved into place and what is in it."""
    with replacing(volume / RECOVERING) as marker:
        marker.write(f"{staged.name} {_fingerprint(staged)}".encode())
        marker.flush()
        os.fsync(marker.fileno())


def _unfinished_move(volume: Path) -> Path | None:
    """Find the folder that was being moved into place, if nobody has changed a file since."""
    marker = volume / RECOVERING
    if not marker.exists():
        return None
    name, _, fingerprint = marker.read_text().partition(" ")
    staged = volume / name
    if fingerprint and staged.is_dir() and _fingerprint(volume, staged) == fingerprint:
        return staged
    return None


def _move_into_place(staged: Path, volume: Path) -> None:
    _move_contents(staged, volume)
    staged.rmdir()
    (volume / RECOVERING).unlink()


def _move_contents(source: Path, target: Path) -> None:
    for entry in _contents(source):
        mode = entry.lstat().st_mode
        is_read_only_folder = stat.S_ISDIR(mode) and not mode & stat.S_IWUSR
        if is_read_only_folder:  # Moving a folder writes its link to its parent.
            entry.chmod(mode | stat.S_IWUSR)
        moved = entry.rename(target / entry.name)
        if is_read_only_folder:
            moved.chmod(mode)


def _looks_cut_off_in_place(volume: Path) -> bool:
    """Release 0.2.0 restored straight onto the volume, under an empty marker.

    Until restic has written every file's content, all that it has made is new, and private to its owner.
    """
    marker = volume / RECOVERING
    if not marker.exists() or marker.read_text():
        return False
    began = marker.stat().st_mtime_ns
    for path in _walk(volume):
        found = path.lstat()
        if found.st_mtime_ns < began or found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            return False
    return True


def _is_cut_off_in_place(repository: Repository, volume: Path) -> bool:
    """Whether the volume looks cut off, and holds nothing but pieces of the backup."""
    if not _looks_cut_off_in_place(volume):
        return False
    backup = repository.recovery_source(repository.backups())
    if not backup:
        raise KeeperError(
            "the volume may be half restored, and there is no backup to compare it with. "
            f"Check backups.store. To keep the volume as it is, remove {RECOVERING} from it."
        )
    with tempfile.TemporaryDirectory() as whole:
        repository.restore(backup.id, Path(whole))
        return all(_is_part_of(path, whole / path.relative_to(volume)) for path in _walk(volume))


def _is_part_of(part: Path, whole: Path) -> bool:
    """restic writes a file's pieces in any order, and what it has yet to write reads as zeros."""
    if part.is_dir():
        return whole.is_dir()
    if not (part.is_file() and whole.is_file()) or part.stat().st_size > whole.stat().st_size:
        return False
    with part.open("rb") as written, whole.open("rb") as wanted:
        while block := written.read(_BLOCK):
            expected = wanted.read(len(block))
            if block == expected or not any(block):
                continue
            if any(byte not in (0, other) for byte, other in zip(block, expected, strict=True)):
                return False
    return True


def _fingerprint(*folders: Path) -> str:
    """Hash the folders' files taken together, so that moving one from folder to folder does not change the result."""
    entries = []
    for folder in folders:
        for path in _walk(folder):
            found = path.lstat()
            version = (0, 0) if stat.S_ISDIR(found.st_mode) else (found.st_size, found.st_mtime_ns)
            entries.append((str(path.relative_to(folder)), version))
    return hashlib.sha256(ascii(sorted(entries)).encode()).hexdigest()


def _walk(folder: Path) -> Iterator[Path]:
    for entry in _contents(folder):
        yield entry
        if entry.is_dir() and not entry.is_symlink():
            yield from entry.rglob("*")


def _contents(folder: Path) -> list[Path]:
    """List a folder, without what the file system and restores keep there."""
    return [each for each in folder.iterdir() if each.name != "lost+found" and not each.name.startswith(RECOVERING)]
