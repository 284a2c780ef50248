"""Snapshots as the stand-in saves them, written without it."""


def snapshot(tick, time, *players):
    column = _bytes(1, b"player") + b"".join(_bytes(2, name.encode()) for name in players)
    world = _bytes(4, _bytes(5, column)) if players else b""
    return _number(1, tick) + _bytes(2, _number(1, time)) + _bytes(3, world) + _number(4, 1)


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _number(field, value):
    return _varint(field << 3) + _varint(value) if value else b""


def _bytes(field, value):
    return _varint(field << 3 | 2) + _varint(len(value)) + value
