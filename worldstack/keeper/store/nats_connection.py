"""A connection to NATS for code that is not asynchronous. It is made when needed, and again after any fault."""

import asyncio
import base64
import json
import re
import ssl
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import nats.errors
from nats.aio.client import PING_PROTO, Client, Srv
from nats.aio.msg import Msg

from worldstack.keeper.store import nkeys
from worldstack.keeper.store.base import NoConnectionError, StoreError, tls_context
from worldstack.keeper.store.websocket import WebSocket

T = TypeVar("T")

TIMEOUT = 10
FAULTS = (nats.errors.Error, OSError, EOFError)
_REPLY_SECONDS = 1


class Connection:
    def __init__(self, variables: Mapping[str, str]) -> None:
        """`variables` are those by which the engine connects."""
        self._variables = variables
        self._client = Client()
        self._loop = asyncio.new_event_loop()
        self._connecting = asyncio.Lock()
        self._listeners: dict[str, Callable[[Any], object]] = {}
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def run(self, work: Callable[[Client], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with self._connecting:
                if not self._client.is_connected:
                    self._client = await connect(self._variables, partial(NatsClient, self._variables))
                    for subject in self._listeners:
                        await self._client.subscribe(subject, cb=partial(self._deliver, subject))
            return await work(self._client)

        try:
            return asyncio.run_coroutine_threadsafe(connected(), self._loop).result()
        except FAULTS as error:
            reason = re.sub(r"://\S*@", "://***@", str(error) or type(error).__name__)
            message = f"cannot read NATS: {reason}"
            if isinstance(error, OSError | nats.errors.NoServersError):
                raise NoConnectionError(message) from None
            raise StoreError(message) from None

    def request(self, subject: str, body: object = b"", headers: dict[str, str] | None = None) -> dict[str, Any]:
        """One call of JetStream's API, or one write to a stream. A refusal is in the reply, as `error`."""
        message = self.run(lambda client: client.request(subject, _encoded(body), TIMEOUT, headers=headers))
        reply: dict[str, Any] = json.loads(message.data)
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
        """Call this before the first connection.

        The listener's result, if any, is the reply. It runs on the connection's loop, so it may only `publish_soon`.
        """
        self._listeners[subject] = listener

    def publish(self, subject: str, body: object, reply: str = "") -> None:
        self.run(lambda client: client.publish(subject, _encoded(body), reply))

    def publish_soon(self, subject: str, body: object, reply: str = "") -> None:
        """Never waits. With no connection the message is dropped, so it cannot arrive once it is out of date."""

        async def publish(client: Client) -> None:
            if client.is_connected:
                await client.publish(subject, _encoded(body), reply)

        self.start(publish)

    def start(self, work: Callable[[Client], Coroutine[Any, Any, None]]) -> Future[None]:
        """Never waits, and does not connect."""
        return asyncio.run_coroutine_threadsafe(work(self._client), self._loop)

    async def _deliver(self, subject: str, message: Msg) -> None:
        if message.subject != subject and message.subject in self._listeners:
            return  # It matches a wildcard, and has a listener of its own.
        reply = self._listeners[subject](json.loads(message.data))
        if message.reply and reply is not None:
            await self._client.publish(message.reply, _encoded(reply))


async def connect(variables: Mapping[str, str], new_client: "Callable[[], NatsClient]", **options: Any) -> Client:
    """To the first server in NATS_URL that lets us in."""
    faults: list[Exception] = []

    async def note(fault: Exception) -> None:
        faults.append(fault)

    credentials = _credentials(variables)
    for url in map(str.strip, variables.get("NATS_URL", "").split(",")):
        client = new_client()
        try:
            await client.connect(
                url,
                error_cb=note,
                name="worldstack-keeper",
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=10,  # Pings find a server that has vanished. The library would wait minutes.
                **_login(url),
                **credentials,
                **options,
            )
            return client
        except (nats.errors.Error, OSError) as error:
            faults.append(error)
    # A bad login or certificate says more than a connection that was refused.
    raise next((each for each in faults if not isinstance(each, ConnectionError)), faults[0])


def _credentials(variables: Mapping[str, str]) -> dict[str, Any]:
    path = variables.get("NATS_CREDENTIALS_FILE")
    if not path:
        return {}
    token, seed = nkeys.read_credentials(path)
    return {
        "user_jwt_cb": lambda: token,
        "signature_cb": lambda nonce: base64.b64encode(nkeys.sign(seed, nonce.encode())),
    }


class NatsClient(Client):
    """It overrides private methods, which is safe since nats-py is pinned and shipped with this file."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        super().__init__()
        self._variables = variables

    @property
    def ssl_context(self) -> ssl.SSLContext:
        """As for the engine, the URL or the server asks for TLS. The library's own `tls` option would demand it."""
        return tls_context(self._variables)

    async def _send_ping(self, future: asyncio.Future[Any] | None = None) -> None:
        """The library writes a ping ahead of what it has buffered, so its `flush` would confirm none of that."""
        self._pongs.append(future or asyncio.Future())
        self._pending.append(PING_PROTO)
        self._pending_data_size += len(PING_PROTO)
        await self._flush_pending()

    async def _connect_to_server(self, s: Srv) -> None:
        if s.uri.scheme not in ("ws", "wss"):
            await super()._connect_to_server(s)
            return
        s.last_attempt = time.monotonic()
        if self._transport is not None:  # That of an attempt which failed.
            self._transport.close()  # type: ignore[no-untyped-call]
        self._transport = websocket = WebSocket()
        self._transport_encrypted = s.uri.scheme == "wss"
        tls = self.ssl_context if self._transport_encrypted else None
        await websocket.open(s.uri, tls, self.options["connect_timeout"])


def _encoded(body: object) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def _login(url: str) -> dict[str, Any]:
    """The login that is written in the URL. The library would send it still percent-encoded."""
    parts = urlsplit(url if "://" in url else f"//{url}")
    if parts.password is None:
        return {"token": unquote(parts.username)} if parts.username else {}
    return {"user": unquote(parts.username or ""), "password": unquote(parts.password)}
