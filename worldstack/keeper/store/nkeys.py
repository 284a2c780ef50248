"""Logging in to NATS with a credentials file. The libraries that sign need compiled code, which cannot be shipped.

This is Ed25519 as RFC 8032 defines it. Its time depends on the key, which only signs the server's own challenge.
"""

import base64
import hashlib
import re
from pathlib import Path

from worldstack.keeper.store.base import StoreError

_P = 2**255 - 19
_ORDER = 2**252 + 27742317777372353535851937790883648493
_D = -121665 * pow(121666, -1, _P)
_BASE = (15112221349535400772501151409588531511454012693041857206046113283949847762202, 4 * pow(5, -1, _P) % _P)


def read_credentials(path: str) -> tuple[bytes, bytes]:
    """The user's JWT, and the seed of its key."""
    text = Path(path).read_bytes()
    token = re.search(rb"eyJ[\w-]+\.[\w-]+\.[\w-]+", text)
    seed = re.search(rb"(?m)^\s*(SU[A-Z2-7]{56})\s*$", text)
    if not (token and seed):
        raise StoreError("the NATS credentials are not a .creds file, with a user's JWT and seed")
    decoded = base64.b32decode(seed[1] + b"======")
    return token[0], decoded[2:-2]  # Two bytes say what kind of key it is, and the last two are a checksum.


def sign(seed: bytes, message: bytes) -> bytes:
    expanded = hashlib.sha512(seed).digest()
    secret = _clamped(expanded[:32])
    nonce = _hashed(expanded[32:] + message)
    commitment = _times_base(nonce)
    public_key = _times_base(secret)
    challenge = _hashed(commitment + public_key + message)
    proof = (nonce + challenge * secret) % _ORDER
    return commitment + proof.to_bytes(32, "little")


def _clamped(data: bytes) -> int:
    """The three lowest bits and the highest are cleared, and the second highest is set."""
    return (int.from_bytes(data, "little") & (2**254 - 8)) | 2**254


def _hashed(data: bytes) -> int:
    return int.from_bytes(hashlib.sha512(data).digest(), "little") % _ORDER


def _times_base(scalar: int) -> bytes:
    """That multiple of the base point, encoded as its y with the lowest bit of its x on top."""
    point = (0, 1)
    for bit in f"{scalar:b}":
        point = _add(point, point)
        if bit == "1":
            point = _add(point, _BASE)
    x, y = point
    return (y | ((x & 1) << 255)).to_bytes(32, "little")


def _add(one: tuple[int, int], other: tuple[int, int]) -> tuple[int, int]:
    (x1, y1), (x2, y2) = one, other
    twist = _D * x1 * x2 * y1 * y2 % _P
    inverse = pow(1 - twist * twist, -1, _P)
    x = (x1 * y2 + x2 * y1) * (1 - twist) * inverse % _P
    y = (y1 * y2 + x1 * x2) * (1 + twist) * inverse % _P
    return x, y
