"""Opening a backup's zip, which may come from anywhere."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from worldstack.errors import WorldstackError
from worldstack.keeper.backup.files import check
from worldstack.keeper.formats.backups import DATABASE, INDEX, DamagedBackupError, Index, NewerBackupError
from worldstack.operations.snapshots import places

_MAX_INDEX_BYTES = 16 << 20
_MAX_WORLD_BYTES = 2 << 30
"""protobuf's own limit."""
_MAX_DUMP_RATIO = 100
_ENCRYPTED_FLAG = 1
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError, UnicodeError, OSError)
"""What zipfile raises for a file that is not as it should be."""


@dataclass(frozen=True)
class Backup:
    """An open zip whose every checksum has been found right."""

    index: Index
    archive: zipfile.ZipFile


@contextmanager
def open_backup(place: str, shown_as: str = "") -> Iterator[Backup]:
    """Open the zip at a path or an s3:// URL. Errors call it `shown_as`, if that is given."""
    shown_as = shown_as or place
    with places.reading(place) as path:
        index = check_zip(path, shown_as)
        if index.is_empty:
            raise WorldstackError(
                f"{shown_as}: holds no world. To start afresh, use `worldstack snapshot reset STACK INSTANCE`."
            )
        with zipfile.ZipFile(path) as archive:
            yield Backup(index, archive)


def check_zip(path: Path, shown_as: str) -> Index:
    """Read all of it, and return its index."""
    with path.open("rb") as file:  # Outside the `try`, since a file that cannot be opened is not a damaged one.
        try:
            with zipfile.ZipFile(file) as archive:
                for entry in archive.infolist():
                    _require_safe_to_unpack(entry)
                index = Index.from_json(archive.read(INDEX))
                check(index, archive.open)
                return index
        except NewerBackupError as error:
            raise WorldstackError(f"{shown_as}: {error}") from None
        except (DamagedBackupError, *_DAMAGE) as error:
            raise WorldstackError(
                f"{shown_as}: is cut short, damaged or not a backup ({error}). Nothing was restored."
            ) from None


def _require_safe_to_unpack(entry: zipfile.ZipInfo) -> None:
    """Judge by the zip's directory alone. zipfile unpacks no member to more than the size given there."""
    name = entry.filename
    if entry.flag_bits & _ENCRYPTED_FLAG:
        raise DamagedBackupError(f"{name} is encrypted; unpack it, and zip it again without a password")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DamagedBackupError(f"{name} is packed by method {entry.compress_type}, not by deflate")
    limit = _size_limit(entry)
    if entry.file_size > limit:
        raise DamagedBackupError(f"{name} unpacks to {entry.file_size:,} bytes, over the limit of {limit:,}")


def _size_limit(entry: zipfile.ZipInfo) -> int:
    if entry.filename == INDEX:
        return _MAX_INDEX_BYTES
    if entry.filename == DATABASE:
        return max(_MAX_WORLD_BYTES, _MAX_DUMP_RATIO * entry.compress_size)
    return _MAX_WORLD_BYTES
