"""Snapshots as the stand-in saves them, and backups of them, written without either."""

import hashlib
import json
import zipfile


def snapshot(tick, time, *players):
    column = _bytes(1, b"player") + b"".join(_bytes(2, name.encode()) for name in players)
    world = _bytes(4, _bytes(5, column)) if players else b""
    return envelope(tick, time, world)


def envelope(tick, time, world):
    stamp = _number(1, int(time)) + _number(2, int(time % 1 * 1e9))
    return _number(1, tick) + _bytes(2, stamp) + _bytes(3, world) + _number(4, 1)


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _number(field, value):
    return _varint(field << 3) + _varint(value) if value else b""


def _bytes(field, value):
    return _varint(field << 3 | 2) + _varint(len(value)) + value


def write_backup(path, world, checksum=None, **changes):
    """Version 1 of the format, written without the code under test, so that later releases must still open it."""
    member = {"file": "worlds/game", "sha256": checksum or hashlib.sha256(world).hexdigest(), "size": len(world)}
    index = {"version": 1, "created": "2026-01-01T00:00:00Z", "stack": "s", "organization": "o", "project": "p"}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("worlds/game", world)
        archive.writestr("index.json", json.dumps(index | {"worlds": {"game": member}, "database": None} | changes))
    return str(path)
