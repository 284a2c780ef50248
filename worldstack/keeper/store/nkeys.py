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
    token, seed = re.search(rb"eyJ[\w-]+\.[\w-]+\.[\w-]+", text), re.search(rb"(?m)^\s*(SU[A-Z2-7]{56})\s*$", text)
    if not (token and seed):
        raise StoreError("the NATS credentials are not a .creds file, with a user's JWT and seed")
    return token[0], base64.b32decode(seed[1] + b"======")[2:34]


def sign(seed: bytes, message: bytes) -> bytes:
    expanded = hashlib.sha512(seed).digest()
    secret = int.from_bytes(expanded[:32], "little") & (1 << 254) - 8 | 1 << 254
    nonce = _hashed(expanded[32:] + message)
    commitment = _times_base(nonce)
    proof = (nonce + _hashed(commitment + _times_base(secret) + message) * secret) % _ORDER
    return commitment + proof.to_bytes(32, "little")


def _hashed(data: bytes) -> int:
    return int.from_bytes(hashlib.sha512(data).digest(), "little") % _ORDER


def _times_base(scalar: int) -> bytes:
    point = (0, 1)
    for bit in f"{scalar:b}":
        point = _add(point, point)
        point = _add(point, _BASE) if bit == "1" else point
    return (point[1] | (point[0] & 1) << 255).to_bytes(32, "little")


def _add(one: tuple[int, int], other: tuple[int, int]) -> tuple[int, int]:
    (x1, y1), (x2, y2) = one, other
    twist = _D * x1 * x2 * y1 * y2 % _P
    inverse = pow(1 - twist * twist, -1, _P)
    return (x1 * y2 + x2 * y1) * (1 - twist) * inverse % _P, (y1 * y2 + x1 * x2) * (1 + twist) * inverse % _P
