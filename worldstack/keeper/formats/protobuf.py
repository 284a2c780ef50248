"""Protobuf's wire format. The keeper can ship only pure Python, and has no game's message types to give a library."""

from collections.abc import Iterator
from typing import NamedTuple

Bytes = bytes | memoryview

VARINT = 0
FIXED64 = 1
DELIMITED = 2
FIXED32 = 5

_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}
_LONGEST_VARINT = 10


class MalformedError(ValueError):
    pass


class WireField(NamedTuple):
    number: int
    wire_type: int
    start: int
    """Where its value starts. That is after the length, if it has one."""
    end: int


def varint(data: Bytes, at: int) -> tuple[int, int]:
    """The number, and where the next thing starts. Each byte has seven of its bits, and one that says "more"."""
    value = 0
    shift = 0
    for byte in data[at : at + _LONGEST_VARINT]:
        value |= (byte & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return value, at
        shift += 7
    raise MalformedError("a number has no end")


def packed_varints(data: Bytes) -> Iterator[int]:
    """A world has millions of these, so this does not call `varint`."""
    value = 0
    shift = 0
    for byte in data:
        if byte < 0x80:
            yield value | (byte << shift)
            value = 0
            shift = 0
        elif shift < 7 * (_LONGEST_VARINT - 1):
            value |= (byte & 0x7F) << shift
            shift += 7
        else:
            break
    if shift:
        raise MalformedError("a number has no end")


def wire_fields(data: Bytes, start: int = 0, end: int | None = None) -> Iterator[WireField]:
    """The fields of the message that is all of `data`, or that part of it."""
    end = len(data) if end is None else end
    at = start
    while at < end:
        tag, value_start = varint(data, at)
        number = tag >> 3
        wire_type = tag & 7
        if wire_type == VARINT:
            _, at = varint(data, value_start)
        elif wire_type == DELIMITED:
            length, value_start = varint(data, value_start)
            at = value_start + length
        elif wire_type in _FIXED_SIZES:
            at = value_start + _FIXED_SIZES[wire_type]
        else:
            raise MalformedError("a field has an unknown type")
        if at > end or not number:
            raise MalformedError("a field is cut short")
        yield WireField(number, wire_type, value_start, at)


def delimited_fields(data: Bytes, message: WireField, number: int) -> Iterator[WireField]:
    """Each place in a message of a field that holds text, bytes or another message."""
    for each in wire_fields(data, message.start, message.end):
        if each.number == number and each.wire_type == DELIMITED:
            yield each


def delimited(message: Bytes, number: int) -> list[Bytes]:
    """Each value of such a field."""
    whole = WireField(0, DELIMITED, 0, len(message))
    return [message[each.start : each.end] for each in delimited_fields(message, whole, number)]


def integer(message: Bytes, number: int) -> int:
    """The value of a field, which is 0 if it is left out."""
    value = 0
    for each in wire_fields(message):
        if (each.number, each.wire_type) == (number, VARINT):
            value, _ = varint(message, each.start)
    return value


def text(message: Bytes, number: int) -> str:
    """The value of a field, which is empty if it is left out."""
    values = delimited(message, number)
    try:
        return str(values[-1], "utf-8") if values else ""
    except UnicodeDecodeError:
        raise MalformedError("a name is not text") from None


def delimited_field(number: int, value: bytes) -> bytes:
    """A field that holds text, bytes or another message, as it is written."""
    return _written_varint(number << 3 | DELIMITED) + _written_varint(len(value)) + value


def _written_varint(number: int) -> bytes:
    written = bytearray()
    while number >= 0x80:
        written.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*written, number])
