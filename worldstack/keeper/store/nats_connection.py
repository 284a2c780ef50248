"""A connection to NATS for code that is not asynchronous. It is made when needed, and again after any fault."""

import asyncio
import base64
import json
import os
import re
import ssl
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar
from urllib.parse import ParseResult, unquote, urlsplit

import nats.aio.client
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.transport import TcpTransport

from worldstack.keeper.store import nkeys
from worldstack.keeper.store.base import StoreError, tls_context

T = TypeVar("T")

TIMEOUT = 10
_REPLY_SECONDS = 1


class Connection:
    def __init__(self, variables: Mapping[str, str]) -> None:
        """`variables` are those by which the engine connects."""
        self._variables, self._client = variables, Client()
        self._loop, self._connecting = asyncio.new_event_loop(), asyncio.Lock()
        self._listeners: dict[str, Callable[[Any], object]] = {}
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def run(self, work: Callable[[Client], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with self._connecting:
                if not self._client.is_connected:
                    self._client = await self._connect()
                    for subject in self._listeners:
                        await self._client.subscribe(subject, cb=partial(self._deliver, subject))
            return await work(self._client)

        try:
            return asyncio.run_coroutine_threadsafe(connected(), self._loop).result()
        except (nats.errors.Error, OSError, EOFError) as error:
            reason = re.sub(r"://\S*@", "://***@", str(error) or type(error).__name__)
            raise StoreError(f"cannot read NATS: {reason}") from None

    def request(self, subject: str, body: object = b"", headers: dict[str, str] | None = None) -> dict[str, Any]:
        """One call of JetStream's API, or one write to a stream. A refusal is in the reply, as `error`."""
        reply: dict[str, Any] = json.loads(
            self.run(lambda it: it.request(subject, _encoded(body), TIMEOUT, headers=headers)).data
        )
        return reply

    def ask(self, subject: str, body: object) -> bytes | None:
        """The reply of whoever listens there, if anyone does."""

        async def ask(client: Client) -> bytes | None:
            try:
                return (await client.request(subject, _encoded(body), _REPLY_SECONDS)).data
            except (nats.errors.NoRespondersError, nats.errors.TimeoutError):
                return None

        return self.run(ask)

    def subscribe(self, subject: str, listener: Callable[[Any], object]) -> None:
        """Before the first connection. The listener's result, if any, is the reply. It may only `publish_soon`."""
        self._listeners[subject] = listener

    def publish(self, subject: str, body: object, reply: str = "") -> None:
        self.run(lambda client: client.publish(subject, _encoded(body), reply))

    def publish_soon(self, subject: str, body: object, reply: str = "") -> None:
        """Never waits. With no connection the message is dropped, so it cannot arrive once it is out of date."""

        async def publish() -> None:
            if self._client.is_connected:
                await self._client.publish(subject, _encoded(body), reply)

        asyncio.run_coroutine_threadsafe(publish(), self._loop)

    async def _deliver(self, subject: str, message: Msg) -> None:
        if message.subject != subject and message.subject in self._listeners:
            return  # It matches a wildcard, and has a listener of its own.
        reply = self._listeners[subject](json.loads(message.data))
        if message.reply and reply is not None:
            await self._client.publish(message.reply, _encoded(reply))

    async def _connect(self) -> Client:
        urls = [url.strip() for url in self._variables.get("NATS_URL", "").split(",")]
        options: dict[str, Any] = {}
        if path := self._variables.get("NATS_CREDENTIALS_FILE"):
            token, seed = nkeys.read_credentials(path)
            options["user_jwt_cb"] = lambda: token
            options["signature_cb"] = lambda nonce: base64.b64encode(nkeys.sign(seed, nonce.encode()))
        # Pings find a server that has vanished. The library would wait minutes.
        options |= {
            "allow_reconnect": False,
            "max_reconnect_attempts": 1,
            "reconnect_time_wait": 0,
            "ping_interval": 10,
        }
        faults: list[Exception] = []

        async def note(fault: Exception) -> None:
            faults.append(fault)

        for url in urls:
            try:
                await (client := _Client(self._variables)).connect(
                    url, note, name="worldstack-keeper", **_login(url), **options
                )
                return client
            except (nats.errors.Error, OSError) as error:
                faults.append(error)
        raise next((each for each in faults if not isinstance(each, ConnectionError)), faults[0])


class _Client(Client):
    """As for the engine, the URL or the server asks for TLS. The library's own `tls` option would demand it."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        super().__init__()
        self._variables = variables

    @property
    def ssl_context(self) -> ssl.SSLContext:
        return tls_context(self._variables)


def _encoded(body: object) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def _login(url: str) -> dict[str, Any]:
    """The library would send it still percent-encoded."""
    parts = urlsplit(url if "://" in url else f"//{url}")
    if parts.password is None:
        return {"token": unquote(parts.username)} if parts.username else {}
    return {"user": unquote(parts.username or ""), "password": unquote(parts.password)}


class _WebSocket(TcpTransport):
    """For ws:// and wss://. The library's own needs aiohttp, which is compiled."""

    def __init__(self, ws_headers: object = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    async def connect(self, uri: ParseResult, buffer_size: int, connect_timeout: int) -> None:
        await self.connect_tls(uri, None, buffer_size, connect_timeout)

    async def connect_tls(self, uri: Any, ssl_context: Any, buffer_size: int, connect_timeout: int) -> None:
        if self._io_writer:  # The server has said that it wants the TLS that we already have.
            return
        opening = asyncio.open_connection(uri.hostname, uri.port or (443 if ssl_context else 80), ssl=ssl_context)
        self._io_reader, self._io_writer = await asyncio.wait_for(opening, connect_timeout)
        self._io_writer.write(
            f"GET {uri.path or '/'} HTTP/1.1\r\nHost: {uri.netloc.rpartition('@')[2]}\r\nUpgrade: websocket\r\n"
            "Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n\r\n".encode()
        )
        if b" 101" not in (await asyncio.wait_for(self._io_reader.readuntil(b"\r\n\r\n"), connect_timeout))[:16]:
            raise ConnectionError("the server does not speak WebSocket")

    def write(self, payload: bytes) -> None:
        size = len(payload)
        length = (
            bytes([0x80 | size])
            if size < 126
            else b"\xfe" + size.to_bytes(2)
            if size < 1 << 16
            else b"\xff" + size.to_bytes(8)
        )
        assert self._io_writer
        self._io_writer.write(b"\x82" + length + bytes(4) + payload)  # A mask of zeros leaves the payload as it is.

    def writelines(self, payload: list[bytes]) -> None:
        self.write(b"".join(payload))

    async def read(self, buffer_size: int = 0) -> bytes:
        assert self._io_reader
        while True:
            kind, size = await self._io_reader.readexactly(2)
            size = size if size < 126 else int.from_bytes(await self._io_reader.readexactly(2 if size == 126 else 8))
            payload = await self._io_reader.readexactly(size)
            if kind & 0x0F < 8:  # The others are pings and goodbyes, which NATS also says in its own protocol.
                return payload

    readline = read


nats.aio.client.WebSocketTransport = _WebSocket  # type: ignore[attr-defined,assignment]
