"""Worlds in JetStream's object stores.

An object is chunks on a subject of their own, and then an entry that names it. nats-py's object store can neither
write on a condition nor read an object that is being replaced, and it may ask a replica that is behind. So this speaks
to the streams, whose leader answers.

The engine's buckets are left as it made them: it panics on any difference in their configuration.
"""

import asyncio
import base64
import json
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import IO, Any

from nats.aio.client import Client
from nats.aio.msg import Msg

from worldstack.keeper.formats.journal import Layout
from worldstack.keeper.formats.snapshot import EDGE, Snapshot, describe
from worldstack.keeper.store.base import (
    CHUNK,
    ORPHAN_AGE,
    ChangedError,
    DamagedError,
    FullError,
    Key,
    OverCapError,
    Store,
    StoreError,
    chunks,
    empty,
    sha256_of,
)
from worldstack.keeper.store.nats_connection import TIMEOUT, Connection

_NO_MESSAGE, _NO_STREAM, _STREAM_EXISTS, _WRONG_SEQUENCE = 10037, 10059, 10058, 10071
_NO_ROOM = (10002, 10023, 10047, 10077)
_NOT_CLUSTERED, _NO_SUCH_TIER, _NO_PEERS = 10074, 10120, 10005
_TRIES = 3
_MOST_HEADROOM = 4 << 20
_REPLICAS = 3
_UNSETTLED = "worldstack.unsettled"
"""In the metadata of an engine's bucket, for as long as it has more replicas than the engine gave it."""

Entry = dict[str, Any]


class JetStream(Store):
    def __init__(self, variables: Mapping[str, str], nats: Connection) -> None:
        self._nats, self._max_bytes = nats, int(variables.get("WORLDSTACK_MAX_BYTES") or -1)
        self._project = variables["CARDINAL_PROJECT"]
        self._game = f"{variables['CARDINAL_ORG']}_{self._project}"
        self._checkpoints = f"{self._game}_checkpoints"

    def snapshot_key(self, instance: str, layout: Layout) -> Key:
        return Key(f"{self._game if layout == 'organization' else self._project}_{instance}_snapshot", "snapshot")

    def file_key(self, name: str) -> Key:
        return Key(self._checkpoints, name)

    def stat(self, key: Key, known: Snapshot | None = None) -> Snapshot:
        for _ in range(2 * _TRIES):
            if not (entry := self._entry(key)):
                return Snapshot("absent")
            if known and known.revision == entry["revision"]:
                return known
            subject = _chunk_subject(key, entry["nuid"])
            head, tail = (self._message(key, {by: subject})[1] for by in ("next_by_subj", "last_by_subj"))
            if not entry["size"] or (head and tail):
                return describe(head[:EDGE], tail[-EDGE:], entry["size"], entry["revision"])
        return Snapshot("unreadable")

    def get(self, key: Key, into: IO[bytes]) -> str:
        for tries_left in reversed(range(_TRIES)):
            if not (entry := self._entry(key)):
                return ""
            query = {"seq": 1, "next_by_subj": _chunk_subject(key, entry["nuid"])}
            empty(into)
            while into.tell() < entry["size"] and (message := self._message(key, query))[0]:
                query["seq"] = message[0] + 1
                into.write(message[1])
            if _digest(into) == entry["digest"]:
                return str(entry["revision"])
            if self._entry(key) == entry:
                if not tries_left:
                    raise DamagedError(f"{key.name} in {key.bucket} does not match its checksum", entry["revision"])
                time.sleep(0.25)  # A stream that is changing its leader can say "not found" of a chunk that is there.
            # Each save removes the one before it, so a world that saves often may outrun any read.
            elif key.bucket != self._checkpoints and (revision := self._capture_next_save(key, into)):
                return revision
        raise StoreError(f"{key.name} in {key.bucket} is replaced faster than it can be read")

    def put(self, key: Key, content: IO[bytes], replacing: str) -> str:
        if key.bucket == self._checkpoints and self.awaits_engine(key):
            self._create_checkpoints()
        sequence, old = self._stored_entry(key)
        if (old["nuid"] if old else "") != replacing:
            raise ChangedError(f"{key.name} in {key.bucket} has changed")
        entry: Entry = {
            "name": key.name,
            "bucket": key.bucket,
            "nuid": f"{int(time.time())}-{secrets.token_hex(6)}",
            "chunks": 0,
        }
        headers = {"Nats-Rollup": "sub", "Nats-Expected-Last-Subject-Sequence": str(sequence)}
        try:
            for chunk in chunks(content):
                _accepted(self._nats.request(_chunk_subject(key, entry["nuid"]), chunk))
                entry["chunks"] += 1
            entry |= {"size": content.tell(), "digest": _digest(content), "options": {"max_chunk_size": CHUNK}}
            _accepted(self._nats.request(_entry_subject(key), entry, headers))
        except (FullError, ChangedError) as error:  # After any other fault the entry may have been written.
            self.remove_save(key, entry["nuid"])
            if isinstance(error, FullError):
                error.shortfall = max(1, content.seek(0, 2) - entry["chunks"] * CHUNK)
            raise
        if old:
            self.remove_save(key, old["nuid"])
        return str(entry["nuid"])

    def delete(self, key: Key) -> None:
        # Not the usual marker, which would stay for ever and needs room to write.
        entry = self._entry(key)
        if self._api("PURGE", key, {"filter": _entry_subject(key)}) and entry:
            self.remove_save(key, entry["nuid"])

    def file_names(self) -> Iterator[str]:
        for name, _ in self._subjects(self.file_key(""), "M"):
            yield base64.urlsafe_b64decode(name).decode()

    def require_room_under_cap(self, size: int) -> None:
        stream = self._api("INFO", self.file_key(""), {})
        cap = stream["config"]["max_bytes"] if stream else self._max_bytes
        used = stream["state"]["bytes"] if stream else 0
        shortfall = used + size + min(cap // 16, _MOST_HEADROOM) - cap
        if cap > 0 and shortfall > 0:
            raise OverCapError(f"{self._checkpoints} has reached its limit of {cap:,} bytes", shortfall)

    def awaits_engine(self, key: Key) -> bool:
        return not self._api("INFO", key, {})

    def is_in_nats(self) -> bool:
        return True

    def has_fragile_snapshots(self) -> bool:
        return bool(self.bucket_settings(self.file_key("")).get("num_replicas", 1) > 1)

    def bucket_settings(self, key: Key) -> dict[str, Any]:
        """Empty if there is no such bucket."""
        return dict(self._api("INFO", key, {}).get("config", {}))

    def create_bucket(self, key: Key, settings: Mapping[str, Any]) -> None:
        """On a server that answers. If this fails, the bucket may yet be made, and need `settle_bucket`.

        NATS takes a lost server for a live one for up to four minutes, and favours it, as it has the fewest streams.
        A placement would be a difference to the engine. So the bucket starts with three replicas, which elect a
        live leader, and then goes down to one, which is the leader's.
        """
        if not self.has_fragile_snapshots():
            self._api("CREATE", key, settings)
            return
        metadata = {**settings.get("metadata", {}), _UNSETTLED: "true"}
        replicated = {**settings, "num_replicas": _REPLICAS, "metadata": metadata}
        error = self._nats.request(f"$JS.API.STREAM.CREATE.OBJ_{key.bucket}", replicated).get("error")
        if error:  # There may be room for one replica, and not for three.
            self._api("CREATE", key, settings)
        else:
            self.settle_bucket(key, replicated)

    def settle_bucket(self, key: Key, settings: Mapping[str, Any]) -> bool:
        """If these are the settings of a bucket that `create_bucket` has not finished, finish it and return True."""
        metadata = dict(settings.get("metadata", {}))
        if not metadata.pop(_UNSETTLED, None):
            return False
        self._api("UPDATE", key, {**settings, "num_replicas": 1, "metadata": metadata})
        return True

    def delete_bucket(self, key: Key) -> None:
        """Only the bucket's own server would reply, so with that one lost we ask whether the bucket has gone."""
        reply = self._nats.ask(f"$JS.API.STREAM.DELETE.OBJ_{key.bucket}", b"")
        if reply:
            _accepted(json.loads(reply))
        elif self.bucket_settings(key):
            raise StoreError(f"NATS has not deleted bucket {key.bucket}")

    def legacy_names(self, instance: str) -> list[str]:
        names = [name for name in self._legacy_names if name.startswith(f"{instance},")]
        entries = {name: self._stored_entry(self.file_key(name)) for name in names}
        return sorted((name for name in names if entries[name][1]), key=lambda name: entries[name][0])

    def unfinished_saves(self, key: Key) -> set[tuple[str, int]]:
        saves = set(self._subjects(key, "C"))
        if len(saves) < 2:
            return set()
        sequence, entry = self._stored_entry(key)  # Read last, so a save that has just ended is no failure.
        if not sequence:  # Only a stream that lists no entry shows that there is none.
            state = self._api("INFO", key, {"subjects_filter": _entry_subject(key)}).get("state")
            if not state or state.get("subjects"):
                return set()
        return {save for save in saves if not entry or save[0] != entry["nuid"]}

    def remove_save(self, key: Key, save: str) -> None:
        self._api("PURGE", key, {"filter": _chunk_subject(key, save)})

    def tidy(self) -> None:
        config = self.bucket_settings(key := self.file_key(""))
        if config and self._max_bytes not in (-1, config["max_bytes"]):
            self._api("UPDATE", key, config | {"max_bytes": self._max_bytes})
        if config and config["num_replicas"] == 1:
            self._replicate_checkpoints()
        writes, names = {name for name, _ in self._subjects(key, "C")}, list(self.file_names())
        if names and len(writes) > len(names) and all(entries := [self._entry(self.file_key(name)) for name in names]):
            for write in writes - {entry["nuid"] for entry in entries if entry}:
                if (born := write.partition("-")[0]).isdecimal() and time.time() - int(born) > ORPHAN_AGE:
                    self.remove_save(key, write)

    @cached_property
    def _legacy_names(self) -> list[str]:
        return [name for name in self.file_names() if "," in name]

    def _api(self, call: str, key: Key, body: Mapping[str, Any]) -> dict[str, Any]:
        """Empty if there is no such stream or message."""
        reply = self._nats.request(f"$JS.API.STREAM.{call}.OBJ_{key.bucket}", body)
        return {} if reply.get("error", {}).get("err_code") in (_NO_MESSAGE, _NO_STREAM) else _accepted(reply)

    def _message(self, key: Key, query: Mapping[str, Any]) -> tuple[int, bytes]:
        message = self._api("MSG.GET", key, query).get("message", {})
        return message.get("seq", 0), base64.b64decode(message.get("data", ""))

    def _stored_entry(self, key: Key) -> tuple[int, Entry | None]:
        sequence, data = self._message(key, {"last_by_subj": _entry_subject(key)})
        entry = json.loads(data or "{}")
        return sequence, entry | {"revision": entry["nuid"]} if entry and not entry.get("deleted") else None

    def _entry(self, key: Key) -> Entry | None:
        return self._stored_entry(key)[1]

    def _subjects(self, key: Key, kind: str) -> Iterator[tuple[str, int]]:
        query: dict[str, Any] = {"subjects_filter": f"$O.{key.bucket}.{kind}.>", "offset": 0}
        while page := self._api("INFO", key, query).get("state", {}).get("subjects"):
            yield from ((subject.rpartition(".")[2], count) for subject, count in page.items())
            if len(page) < 100_000:
                return
            query["offset"] += len(page)

    def _create_checkpoints(self) -> None:
        """With three replicas, unless the server or the account allows only one."""
        bucket = self._checkpoints
        config = {"name": f"OBJ_{bucket}", "subjects": [f"$O.{bucket}.C.>", f"$O.{bucket}.M.>"], "discard": "new"}
        settings = {"storage": "file", "max_bytes": self._max_bytes, "allow_rollup_hdrs": True, "allow_direct": True}
        subject = f"$JS.API.STREAM.CREATE.OBJ_{bucket}"
        error = self._nats.request(subject, config | settings | {"num_replicas": _REPLICAS}).get("error")
        if error and _allows_only_one_replica(error):
            error = self._nats.request(subject, config | settings | {"num_replicas": 1}).get("error")
        if error and error.get("err_code") != _STREAM_EXISTS:  # Otherwise another instance was first.
            raise StoreError(f"cannot create bucket {bucket}: {error['description']}")

    def _replicate_checkpoints(self) -> None:
        """Release 0.2.0 settled for one replica after any error, and a NATS may have grown since."""
        key = self.file_key("")
        info = self._api("INFO", key, {})
        if not info.get("cluster", {}).get("name"):  # A lone server.
            return
        config = info["config"] | {"num_replicas": _REPLICAS}
        error = self._nats.request(f"$JS.API.STREAM.UPDATE.OBJ_{key.bucket}", config).get("error")
        if error and not _allows_only_one_replica(error):
            # Not raised, since that would stop the checkpoints, which one replica can still take.
            print(f"bucket {key.bucket} still has one replica: {error['description']}", file=sys.stderr)

    def _capture_next_save(self, key: Key, into: IO[bytes]) -> str:
        """Put a save together from its chunks as the engine sends them. Returns its revision, if one came whole."""

        async def capture(client: Client) -> str:
            done: asyncio.Future[str] = asyncio.Future()
            subject = ""

            async def on_message(message: Msg) -> None:
                nonlocal subject
                if done.done():
                    return
                if message.subject != _entry_subject(key):
                    (into if message.subject == subject else empty(into)).write(message.data)
                    subject = message.subject
                elif (entry := json.loads(message.data))["size"] == into.tell() and entry.get("digest") == _digest(
                    into
                ):
                    done.set_result(entry["nuid"])

            subscription = await client.subscribe(f"$O.{key.bucket}.>", cb=on_message)
            with suppress(TimeoutError):
                await asyncio.wait_for(done, TIMEOUT)
            if client.is_connected:
                await subscription.unsubscribe()
            return "" if done.cancelled() else done.result()

        return self._nats.run(capture)


def _accepted(reply: dict[str, Any]) -> dict[str, Any]:
    if error := reply.get("error"):
        code = error.get("err_code")
        kind = ChangedError if code == _WRONG_SEQUENCE else FullError if code in _NO_ROOM else StoreError
        raise kind(f"NATS refused: {error.get('description')}")
    return reply


def _allows_only_one_replica(error: Mapping[str, Any]) -> bool:
    """Whether a refusal of three is for good, and not for a server that is away or short of room."""
    if error.get("err_code") == _NO_PEERS:
        # A cluster of two. NATS adds its reasons after a comma if it has passed any server over.
        return bool(error["description"] == "no suitable peers for placement")
    return error.get("err_code") in (_NOT_CLUSTERED, _NO_SUCH_TIER)


def _entry_subject(key: Key) -> str:
    return f"$O.{key.bucket}.M.{base64.urlsafe_b64encode(key.name.encode()).decode()}"


def _chunk_subject(key: Key, nuid: str) -> str:
    return f"$O.{key.bucket}.C.{nuid}"


def _digest(file: IO[bytes]) -> str:
    return f"SHA-256={base64.urlsafe_b64encode(sha256_of(file)).decode()}"
