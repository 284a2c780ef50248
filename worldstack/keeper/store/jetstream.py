"""Worlds in JetStream's object stores.

An object is chunks on a subject of their own, and then an entry that names it. nats-py's object store can neither
write on a condition nor read an object that is being replaced, and it may ask a replica that is behind. So this speaks
to the streams, whose leader answers.
"""

import asyncio
import base64
import io
import json
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import IO, NamedTuple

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
from worldstack.keeper.store.buckets import UNLIMITED, Buckets
from worldstack.keeper.store.legacy import is_legacy_name
from worldstack.keeper.store.nats_connection import TIMEOUT, Connection
from worldstack.keeper.store.streams import Streams, accepted

_TRIES = 3
_MOST_HEADROOM = 4 << 20
_DIGEST_PREFIX = "SHA-256="


class _Entry(NamedTuple):
    nuid: str
    """It names the subject of the object's chunks, and serves as its revision."""
    size: int
    digest: str


class JetStream(Store):
    def __init__(self, variables: Mapping[str, str], nats: Connection) -> None:
        self._nats = nats
        self._streams = Streams(nats)
        self._max_bytes = int(variables.get("WORLDSTACK_MAX_BYTES") or UNLIMITED)
        self._project = variables["CARDINAL_PROJECT"]
        self._game = f"{variables['CARDINAL_ORG']}_{self._project}"
        self._checkpoints = f"{self._game}_checkpoints"
        self.buckets = Buckets(nats, self._checkpoints, self._max_bytes)

    def snapshot_key(self, instance: str, layout: Layout) -> Key:
        prefix = self._game if layout == "organization" else self._project
        return Key(f"{prefix}_{instance}_snapshot", "snapshot")

    def file_key(self, name: str) -> Key:
        return Key(self._checkpoints, name)

    def stat(self, key: Key, known: Snapshot | None = None) -> Snapshot:
        for _ in range(2 * _TRIES):
            entry = self._entry(key)
            if not entry:
                return Snapshot("absent")
            if known and known.revision == entry.nuid:
                return known
            subject = _chunk_subject(key.bucket, entry.nuid)
            head = self._streams.message(key.bucket, next_by_subj=subject).data
            tail = self._streams.message(key.bucket, last_by_subj=subject).data
            if not entry.size or (head and tail):
                return describe(head[:EDGE], tail[-EDGE:], entry.size, entry.nuid)
        return Snapshot("unreadable")

    def get(self, key: Key, into: IO[bytes]) -> str:
        follows_a_save = False
        for tries_left in reversed(range(_TRIES)):
            entry = self._entry(key)
            if not entry:
                return ""
            began = time.monotonic()
            self._read_chunks(key, entry, into)
            if _digest(into) == entry.digest:
                return entry.nuid
            was_replaced = self._entry(key) != entry
            if not was_replaced:
                if not tries_left:
                    raise DamagedError(f"{key.name} in {key.bucket} does not match its checksum", entry.nuid)
                time.sleep(0.25)  # A stream that is changing its leader can say "not found" of a chunk that is there.
            elif follows_a_save and key.bucket != self._checkpoints:
                # Each save removes the one before it, and this read had all the time that there is between two.
                between_saves = time.monotonic() - began
                revision = self._nats.run(_NextSave(key, into, TIMEOUT + between_saves).capture)
                if revision:
                    return revision
            follows_a_save = was_replaced
        raise StoreError(f"{key.name} in {key.bucket} is replaced faster than it can be read")

    def put(self, key: Key, content: IO[bytes], replacing: str) -> str:
        if key.bucket == self._checkpoints and self.lacks_bucket(key):
            self.buckets.create_for_checkpoints()
        sequence, old = self._stored_entry(key)
        old_revision = old.nuid if old else ""
        if old_revision != replacing:
            raise ChangedError(f"{key.name} in {key.bucket} has changed")
        nuid = f"{int(time.time())}-{secrets.token_hex(6)}"
        chunk_count = 0
        try:
            for chunk in chunks(content):
                accepted(self._nats.request(_chunk_subject(key.bucket, nuid), chunk))
                chunk_count += 1
            entry = {
                "name": key.name,
                "bucket": key.bucket,
                "nuid": nuid,
                "chunks": chunk_count,
                "size": content.tell(),
                "digest": _digest(content),
                "options": {"max_chunk_size": CHUNK},
            }
            headers = {"Nats-Rollup": "sub", "Nats-Expected-Last-Subject-Sequence": str(sequence)}
            accepted(self._nats.request(_entry_subject(key), entry, headers))
        except (FullError, ChangedError) as error:  # After any other fault the entry may have been written.
            self.remove_save(key, nuid)
            if isinstance(error, FullError):
                error.shortfall = max(1, content.seek(0, io.SEEK_END) - chunk_count * CHUNK)
            raise
        if old:
            self.remove_save(key, old.nuid)
        return nuid

    def delete(self, key: Key) -> None:
        # The entry is purged. The usual marker would stay for ever, and needs room to write.
        entry = self._entry(key)
        has_bucket = self._streams.purge(key.bucket, _entry_subject(key))
        if has_bucket and entry:
            self.remove_save(key, entry.nuid)

    def file_names(self) -> Iterator[str]:
        for name, _ in self._streams.subjects(self._checkpoints, f"$O.{self._checkpoints}.M.>"):
            yield base64.urlsafe_b64decode(name).decode()

    def checksum(self, key: Key) -> str:
        entry = self._entry(key)
        return base64.urlsafe_b64decode(entry.digest.removeprefix(_DIGEST_PREFIX)).hex() if entry else ""

    def require_room_under_cap(self, size: int) -> None:
        stream = self._streams.info(self._checkpoints)
        cap = stream["config"]["max_bytes"] if stream else self._max_bytes
        if cap == UNLIMITED:
            cap = self._default_cap(stream["config"]["num_replicas"] if stream else 1)
        used = stream["state"]["bytes"] if stream else 0
        headroom = min(cap // 16, _MOST_HEADROOM)
        shortfall = used + size + headroom - cap
        if cap > 0 and shortfall > 0:
            raise OverCapError(f"{self._checkpoints} has reached its limit of {cap:,} bytes", shortfall)

    def lacks_bucket(self, key: Key) -> bool:
        return not self._streams.info(key.bucket)

    def is_in_nats(self) -> bool:
        return True

    def has_fragile_snapshots(self) -> bool:
        return self.buckets.are_checkpoints_replicated()

    def legacy_names(self, instance: str) -> list[str]:
        sequences = {}
        for name in self._all_legacy_names:
            if name.startswith(f"{instance},"):
                sequence, entry = self._stored_entry(self.file_key(name))
                if entry:
                    sequences[name] = sequence
        return sorted(sequences, key=lambda name: sequences[name])

    def unfinished_saves(self, key: Key) -> set[tuple[str, int]]:
        saves = self._writes(key.bucket)
        if len(saves) < 2:
            return set()
        sequence, entry = self._stored_entry(key)  # Read last, so a save that has just ended is no failure.
        if not sequence and not self._surely_has_no_entry(key):
            return set()
        finished = entry.nuid if entry else None
        return {(nuid, count) for nuid, count in saves.items() if nuid != finished}

    def remove_save(self, key: Key, save: str) -> None:
        self._streams.purge(key.bucket, _chunk_subject(key.bucket, save))

    def tidy(self) -> None:
        self.buckets.update_for_checkpoints()
        for nuid in self._unlisted_checkpoint_writes():
            began = nuid.partition("-")[0]
            if began.isdecimal() and time.time() - int(began) > ORPHAN_AGE:
                self.remove_save(self.file_key(""), nuid)

    def _default_cap(self, replicas: int) -> int:
        """Half of what the account may store, so that checkpoints cannot crowd out the engine's own saves.

        It is not set on the bucket, since NATS would reserve that much. NATS tells no client its server's own limit.
        """
        account = self._nats.request("$JS.API.INFO")
        tier = account.get("tiers", {}).get(f"R{replicas}")
        limit = (tier or account).get("limits", {}).get("max_storage", UNLIMITED)
        if limit <= 0:
            return UNLIMITED
        # A tier's limit counts one replica, and the account's own counts them all.
        return int(limit // 2 if tier else limit // 2 // replicas)

    @cached_property
    def _all_legacy_names(self) -> list[str]:
        """Listed once, since a report asks for those of every instance."""
        return [name for name in self.file_names() if is_legacy_name(name)]

    def _stored_entry(self, key: Key) -> tuple[int, _Entry | None]:
        """Its sequence in the stream is 0 if there is no entry, not even one that marks a deletion."""
        sequence, data = self._streams.message(key.bucket, last_by_subj=_entry_subject(key))
        found = json.loads(data or "{}")
        if not found or found.get("deleted"):
            return sequence, None
        return sequence, _Entry(found["nuid"], found["size"], found.get("digest", ""))

    def _entry(self, key: Key) -> _Entry | None:
        return self._stored_entry(key)[1]

    def _surely_has_no_entry(self, key: Key) -> bool:
        """A "not found" may be stray. Only a stream that lists no entry shows that there is none."""
        state = self._streams.call("INFO", key.bucket, {"subjects_filter": _entry_subject(key)}).get("state")
        return bool(state and not state.get("subjects"))

    def _read_chunks(self, key: Key, entry: _Entry, into: IO[bytes]) -> None:
        """Stops early if they run out. Chunks never change, so any replica may give them, and the leader the rest."""
        subject = _chunk_subject(key.bucket, entry.nuid)
        empty(into)
        sequence = 0
        if entry.size > CHUNK:
            sequence = self._streams.read_from_any_replica(key.bucket, subject, into)
        while into.tell() < entry.size:
            sequence, data = self._streams.message(key.bucket, seq=sequence + 1, next_by_subj=subject)
            if not sequence:
                return
            into.write(data)

    def _writes(self, bucket: str) -> dict[str, int]:
        """How many chunks each write has in the bucket, by its nuid."""
        return dict(self._streams.subjects(bucket, _chunk_subject(bucket, ">")))

    def _unlisted_checkpoint_writes(self) -> set[str]:
        """Those that have chunks, and that no entry names."""
        unlisted = set(self._writes(self._checkpoints))
        names = list(self.file_names())
        if not names or len(unlisted) <= len(names):
            return set()
        for name in names:
            entry = self._entry(self.file_key(name))
            if not entry:  # That may be a stray "not found", so any write could be this file's.
                return set()
            unlisted.discard(entry.nuid)
        return unlisted


class _NextSave:
    """Puts a save together from its chunks, as the engine sends them."""

    def __init__(self, key: Key, into: IO[bytes], wait_seconds: float) -> None:
        self._key = key
        self._wait_seconds = wait_seconds
        self._into = into
        self._chunk_subject = ""
        self._revision = ""
        self._is_over = asyncio.Event()

    async def capture(self, client: Client) -> str:
        """Returns its revision, or nothing if no save came whole in time."""
        subscription = await client.subscribe(f"$O.{self._key.bucket}.>", cb=self._on_message)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_over.wait(), self._wait_seconds)
        self._is_over.set()  # So that no later message is written to the file.
        if client.is_connected:
            await subscription.unsubscribe()
        return self._revision

    async def _on_message(self, message: Msg) -> None:
        if self._is_over.is_set():
            return
        if message.subject == _entry_subject(self._key):
            entry = json.loads(message.data)
            if entry["size"] == self._into.tell() and entry.get("digest") == _digest(self._into):
                self._revision = entry["nuid"]
                self._is_over.set()
            return
        if message.subject != self._chunk_subject:  # Another save has begun.
            self._chunk_subject = message.subject
            empty(self._into)
        self._into.write(message.data)


def _entry_subject(key: Key) -> str:
    return f"$O.{key.bucket}.M.{base64.urlsafe_b64encode(key.name.encode()).decode()}"


def _chunk_subject(bucket: str, nuid: str) -> str:
    return f"$O.{bucket}.C.{nuid}"


def _digest(file: IO[bytes]) -> str:
    return _DIGEST_PREFIX + base64.urlsafe_b64encode(sha256_of(file)).decode()
