"""The client's side of WebSocket (RFC 6455), as far as NATS needs it, for `ws://` and `wss://` addresses.

nats-py's own transport needs aiohttp, which would make the keeper's archive nearly four times as large.
"""

import asyncio
import base64
import os
import ssl
from typing import Any
from urllib.parse import ParseResult

from nats.aio.transport import TcpTransport

_FINAL_BINARY_FRAME = b"\x82"
_MASKED = 0x80
_NO_MASK = bytes(4)
"""A client must send a mask. One of zeros leaves the payload as it is."""
_SIZE_IN_2_BYTES = 126
_SIZE_IN_8_BYTES = 127
_OPCODE_BITS = 0x0F
_FIRST_CONTROL_OPCODE = 8


class WebSocket(TcpTransport):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    async def open(self, uri: ParseResult, tls: ssl.SSLContext | None, timeout: float) -> None:
        port = uri.port or (443 if tls else 80)
        opening = asyncio.open_connection(uri.hostname, port, ssl=tls)
        self._io_reader, self._io_writer = await asyncio.wait_for(opening, timeout)
        _, _, host = uri.netloc.rpartition("@")
        request = [
            f"GET {uri.path or '/'} HTTP/1.1",
            f"Host: {host}",
            "Upgrade: websocket",
            "Connection: Upgrade",
            "Sec-WebSocket-Version: 13",
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}",
        ]
        self._io_writer.write("\r\n".join(request).encode() + b"\r\n\r\n")
        reply = await asyncio.wait_for(self._io_reader.readuntil(b"\r\n\r\n"), timeout)
        if b" 101" not in reply[:16]:
            raise ConnectionError("the server does not speak WebSocket")

    async def connect_tls(self, *_: Any, **__: Any) -> None:
        """The server's greeting may ask for TLS. For a WebSocket, that was settled when it was opened."""

    def write(self, payload: bytes) -> None:
        assert self._io_writer
        self._io_writer.write(_FINAL_BINARY_FRAME + _masked_size(len(payload)) + _NO_MASK + payload)

    def writelines(self, payload: list[bytes]) -> None:
        self.write(b"".join(payload))

    async def read(self, buffer_size: int = 0) -> bytes:
        """The next frame of data. The others are pings and goodbyes, which NATS also says in its own protocol."""
        reader = self._io_reader
        assert reader
        while True:
            flags, size = await reader.readexactly(2)
            if size == _SIZE_IN_2_BYTES:
                size = int.from_bytes(await reader.readexactly(2))
            elif size == _SIZE_IN_8_BYTES:
                size = int.from_bytes(await reader.readexactly(8))
            payload = await reader.readexactly(size)
            if (flags & _OPCODE_BITS) < _FIRST_CONTROL_OPCODE:
                return payload

    async def readline(self) -> bytes:
        """While connecting, NATS sends each line in a frame of its own."""
        return await self.read()


def _masked_size(size: int) -> bytes:
    if size < _SIZE_IN_2_BYTES:
        return bytes([_MASKED | size])
    if size < 2**16:
        return bytes([_MASKED | _SIZE_IN_2_BYTES]) + size.to_bytes(2)
    return bytes([_MASKED | _SIZE_IN_8_BYTES]) + size.to_bytes(8)
