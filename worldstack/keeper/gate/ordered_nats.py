"""A connection to NATS that hands over the messages of all its subscriptions in the order in which they came."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from nats.aio.client import Client
from nats.aio.subscription import Subscription

from worldstack.keeper.store.nats_connection import FAULTS, NatsClient, connect

_NO_RESPONDERS = b"NATS/1.0 503"


class Message(NamedTuple):
    subject: str
    reply: str
    body: bytes
    is_no_responders: bool


class Interest(NamedTuple):
    subject: str
    queue: str = ""


class OrderedNats:
    """It does not hear its own messages, so its own subscriptions never hide that nobody else listens."""

    def __init__(self, variables: Mapping[str, str], on_message: Callable[[Message], None]) -> None:
        self._variables = variables
        self._on_message = on_message
        self._client = Client()
        self._subscriptions: dict[Interest, Subscription] = {}
        self._outbox: list[tuple[str, bytes, str]] = []
        self._sending: asyncio.Task[None] | None = None

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected

    async def connect(self) -> None:
        self._subscriptions.clear()
        self._outbox.clear()
        new_client = partial(_OrderedClient, self._variables, self._on_message)
        self._client = await connect(self._variables, new_client, no_echo=True)

    async def subscribe_only(self, interests: set[Interest]) -> None:
        for interest in self._subscriptions.keys() - interests:
            await self._subscriptions.pop(interest).unsubscribe()
        for interest in interests - self._subscriptions.keys():
            self._subscriptions[interest] = await self._client.subscribe(*interest)

    def publish(self, subject: str, body: bytes = b"", reply: str = "") -> None:
        """Never waits, and keeps the order. With no connection the message is dropped."""
        self._outbox.append((subject, body, reply))
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._send())

    async def flush(self) -> None:
        if self._sending:
            await self._sending
        await self._client.flush(1)

    async def _send(self) -> None:
        for message in self._emptying_outbox():
            with suppress(*FAULTS):  # The caller finds that the connection has gone.
                await self._client.publish(*message)

    def _emptying_outbox(self) -> Iterator[tuple[str, bytes, str]]:
        while self._outbox:
            batch = self._outbox
            self._outbox = []
            yield from batch


class _OrderedClient(NatsClient):
    """The library gives each subscription a queue and a task of its own, which loses the order between them."""

    def __init__(self, variables: Mapping[str, str], on_message: Callable[[Message], None]) -> None:
        super().__init__(variables)
        self._on_message = on_message

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        is_no_responders = bool(headers) and headers.startswith(_NO_RESPONDERS)
        self._on_message(
            Message(subject.decode(errors="replace"), reply.decode(errors="replace"), data, is_no_responders)
        )
