"""JetStream's API, for the streams behind its object stores. A bucket's stream is called `OBJ_<bucket>`."""

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, Any, NamedTuple

import nats.errors
from nats.aio.client import Client

from worldstack.keeper.store.base import ChangedError, FullError, StoreError
from worldstack.keeper.store.nats_connection import Connection

_NO_MESSAGE = 10037
_NO_STREAM = 10059
_LOST_A_RACE = (10071, 10164)
"""A replicated stream gives the second while the other write is still in flight."""
_NO_ROOM = (10002, 10023, 10047, 10077)
_SUBJECTS_A_PAGE = 100_000
_REPLICA_SECONDS = 1

Reply = dict[str, Any]


class Message(NamedTuple):
    sequence: int
    """0 if there is no such message."""
    data: bytes


class Streams:
    def __init__(self, nats: Connection) -> None:
        self._nats = nats

    def call(self, verb: str, bucket: str, body: Mapping[str, Any]) -> Reply:
        """The reply is empty if there is no such stream or message. Any other refusal is raised."""
        reply = self._nats.request(api_subject(verb, bucket), body)
        if reply.get("error", {}).get("err_code") in (_NO_MESSAGE, _NO_STREAM):
            return {}
        return accepted(reply)

    def attempt(self, verb: str, bucket: str, body: Mapping[str, Any]) -> Reply | None:
        """Returns the refusal, if there is one."""
        return self._nats.request(api_subject(verb, bucket), body).get("error")

    def info(self, bucket: str) -> Reply:
        return self.call("INFO", bucket, {})

    def message(self, bucket: str, **query: object) -> Message:
        found = self.call("MSG.GET", bucket, query).get("message", {})
        return Message(found.get("seq", 0), base64.b64decode(found.get("data", "")))

    def read_from_any_replica(self, bucket: str, subject: str, into: IO[bytes]) -> int:
        """Writes a subject's first messages to a file, and returns the sequence of the last that it got.

        It stops early at a replica that is behind or away. It is four times as quick as `message`, which gets base64.
        """

        async def read(client: Client) -> int:
            sequence = 0
            with suppress(nats.errors.NoRespondersError, nats.errors.TimeoutError):
                while True:
                    query = json.dumps({"seq": sequence + 1, "next_by_subj": subject}).encode()
                    reply = await client.request(f"$JS.API.DIRECT.GET.OBJ_{bucket}", query, _REPLICA_SECONDS)
                    if not (reply.data and reply.headers):
                        break
                    into.write(reply.data)
                    sequence = int(reply.headers["Nats-Sequence"])
            return sequence

        return self._nats.run(read)

    def purge(self, bucket: str, subject: str) -> bool:
        """Returns whether there is such a stream."""
        return bool(self.call("PURGE", bucket, {"filter": subject}))

    def subjects(self, bucket: str, pattern: str) -> Iterator[tuple[str, int]]:
        """The last token of each subject that matches, with the number of its messages."""
        offset = 0
        while True:
            info = self.call("INFO", bucket, {"subjects_filter": pattern, "offset": offset})
            page = info.get("state", {}).get("subjects") or {}
            for subject, count in page.items():
                yield subject.rpartition(".")[2], count
            if len(page) < _SUBJECTS_A_PAGE:
                return
            offset += len(page)


def api_subject(verb: str, bucket: str) -> str:
    return f"$JS.API.STREAM.{verb}.OBJ_{bucket}"


def accepted(reply: Reply) -> Reply:
    """Raises the error that fits, if the reply is a refusal."""
    error = reply.get("error")
    if not error:
        return reply
    message = f"NATS refused: {error.get('description')}"
    if error.get("err_code") in _LOST_A_RACE:
        raise ChangedError(message)
    if error.get("err_code") in _NO_ROOM:
        raise FullError(message)
    raise StoreError(message)
