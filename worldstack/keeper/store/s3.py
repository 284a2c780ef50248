"""Worlds in S3, or in a store with its API and its conditional writes."""

import base64
import hashlib
import io
import secrets
import shutil
from collections.abc import Iterator, Mapping
from typing import IO

from worldstack.keeper.formats.journal import KeeperError, Layout
from worldstack.keeper.formats.snapshot import EDGE, Snapshot, describe
from worldstack.keeper.store import aws
from worldstack.keeper.store.base import (
    CHUNK,
    ChangedError,
    DamagedError,
    Key,
    Store,
    StoreError,
    chunks,
    empty,
    sha256_of,
)
from worldstack.keeper.store.s3_client import MayHaveWrittenError, S3Client, UnsupportedError

_TRIES = 6
_CHECKSUM = "x-amz-meta-sha256"
_PROBES = "_probes/"
_NO_CONDITIONS = (
    "the S3 store does not honour If-Match and If-None-Match on a write, so two pods could both run one world. "
    "Save the worlds on JetStream, or on a store that does"
)


class S3(Store):
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._client = S3Client(variables)
        self._bucket = variables["CARDINAL_S3_BUCKET"]
        self._project = variables["CARDINAL_PROJECT"]
        self._game = f"{variables['CARDINAL_ORG']}/{self._project}"
        self._honours_conditions: bool | None = None
        self._wants_bare_etags = False

    def snapshot_key(self, instance: str, layout: Layout) -> Key:
        prefix = self._game if layout == "organization" else self._project
        return Key(self._bucket, f"{prefix}/{instance}/snapshot")

    def file_key(self, name: str) -> Key:
        return Key(self._bucket, f"{self._game}/_checkpoints/{name}")  # No instance has an underscore in its ID.

    def stat(self, key: Key, known: Snapshot | None = None) -> Snapshot:
        for _ in range(_TRIES):
            with self._client.open("HEAD", key) as reply:
                if not reply:
                    return Snapshot("absent")
                revision = reply.headers["ETag"]
                size = int(reply.headers["Content-Length"])
            if known and known.revision == revision:
                return known
            if not size:
                return describe(b"", b"", size, revision)
            head = self._read_edge(key, 0, revision)
            tail = self._read_edge(key, max(0, size - EDGE), revision)
            if head is not None and tail is not None:
                return describe(head, tail, size, revision)
        raise StoreError(f"{key.name} is replaced faster than it can be read")

    def get(self, key: Key, into: IO[bytes]) -> str:
        with self._client.open("GET", key) as reply:
            if not reply:
                return ""
            shutil.copyfileobj(reply, empty(into), CHUNK)
            if into.tell() != int(reply.headers.get("Content-Length", into.tell())):
                raise StoreError(f"{key.name} did not arrive whole")
            checksum = reply.headers[_CHECKSUM]  # The engine's own saves have none.
            if checksum and checksum != sha256_of(into).hex():
                raise DamagedError(f"{key.name} does not match its checksum", reply.headers["ETag"])
            return str(reply.headers["ETag"])

    def put(self, key: Key, content: IO[bytes], replacing: str) -> str:
        self.require_conditional_writes()
        return self._put(key, content, replacing)

    def require_conditional_writes(self) -> None:
        if self._honours_conditions is None:
            self._honours_conditions = self._probe_conditions()
        if not self._honours_conditions:
            raise KeeperError(_NO_CONDITIONS)

    def delete(self, key: Key) -> None:
        with self._client.open("DELETE", key):
            pass

    def file_names(self) -> Iterator[str]:
        prefix = self.file_key("").name
        query = {"list-type": "2", "prefix": prefix}
        while True:
            with self._client.open("GET", Key(self._bucket, ""), query=query) as reply:
                page = reply.read().decode() if reply else ""
            names = [each.removeprefix(prefix) for each in aws.xml_values(page, "Key")]
            yield from (name for name in names if not name.startswith(_PROBES))
            token = aws.xml_value(page, "NextContinuationToken")
            if not token:
                return
            query["continuation-token"] = token

    def _read_edge(self, key: Key, start: int, revision: str) -> bytes | None:
        """None if the object is no longer that revision."""
        with self._client.open("GET", key, {"range": f"bytes={start}-{start + EDGE - 1}"}) as reply:
            return reply.read(EDGE) if reply and reply.headers["ETag"] == revision else None

    def _probe_conditions(self) -> bool:
        """Some stores, such as Garage, take a write whatever its condition. Only trying a wrong one shows that."""
        key = self.file_key(_PROBES + secrets.token_hex(8))

        def is_written(replacing: str) -> bool:
            try:
                self._put(key, io.BytesIO(secrets.token_bytes(16)), replacing)
            except ChangedError:
                return False
            return True

        try:
            revision = self._put(key, io.BytesIO(b"probe"), "")
            if is_written("") or is_written(f'"{secrets.token_hex(16)}"'):
                return False
            if is_written(revision):
                return True
            self._wants_bare_etags = True  # Ceph takes If-Match only without the quotes.
            if is_written(secrets.token_hex(16)):
                return False
            return is_written(revision)
        except (UnsupportedError, ChangedError):
            return False
        finally:
            self.delete(key)

    def _put(self, key: Key, content: IO[bytes], replacing: str) -> str:
        md5 = hashlib.md5(usedforsecurity=False)
        sha256 = hashlib.sha256()
        for chunk in chunks(content):
            md5.update(chunk)
            sha256.update(chunk)
        checksum = sha256.hexdigest()
        headers = {
            "content-length": str(content.tell()),
            "content-md5": base64.b64encode(md5.digest()).decode(),  # A bucket with Object Lock demands it.
            "content-type": "application/octet-stream",
            "x-amz-content-sha256": checksum,  # The store refuses a body that does not match it.
            _CHECKSUM: checksum,
        }
        if not replacing:
            headers["if-none-match"] = "*"
        elif self._wants_bare_etags:
            headers["if-match"] = replacing.strip('"')
        else:
            headers["if-match"] = replacing
        try:
            with self._client.open("PUT", key, headers, content) as reply:
                if not reply:
                    raise ChangedError(f"{key.name} has been removed")
                return str(reply.headers["ETag"])
        except MayHaveWrittenError:
            with self._client.open("HEAD", key) as reply:
                if reply and reply.headers[_CHECKSUM] == checksum:
                    return str(reply.headers["ETag"])
            raise
