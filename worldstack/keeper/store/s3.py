"""Worlds in S3, or in a store with its API and its conditional writes."""

import hashlib
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import IO
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import HTTPSHandler, Request, build_opener

from worldstack.keeper.formats.journal import Layout
from worldstack.keeper.formats.snapshot import EDGE, Snapshot, describe
from worldstack.keeper.store import aws
from worldstack.keeper.store.base import (
    CHUNK,
    ChangedError,
    DamagedError,
    FullError,
    Key,
    Store,
    StoreError,
    chunks,
    empty,
    sha256_of,
    tls_context,
)

_TRIES = 6
_NO_BODY = hashlib.sha256().hexdigest()
_CHECKSUM = "x-amz-meta-sha256"


class S3(Store):
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._bucket = variables["CARDINAL_S3_BUCKET"]
        self._project = variables["CARDINAL_PROJECT"]
        self._game = f"{variables['CARDINAL_ORG']}/{self._project}"
        self._region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or "us-east-1"
        endpoint = (
            variables.get("CARDINAL_S3_ENDPOINT")
            or variables.get("AWS_ENDPOINT_URL_S3")
            or variables.get("AWS_ENDPOINT_URL")
            or f"https://s3.{self._region}.{aws.domain(self._region)}"
        )
        self._endpoint = endpoint.rstrip("/")
        self._opener = build_opener(HTTPSHandler(context=tls_context(variables)))
        self._credentials: aws.Credentials | None = None
        self._credentials_found_at = 0.0

    def snapshot_key(self, instance: str, layout: Layout) -> Key:
        prefix = self._game if layout == "organization" else self._project
        return Key(self._bucket, f"{prefix}/{instance}/snapshot")

    def file_key(self, name: str) -> Key:
        return Key(self._bucket, f"{self._game}/_checkpoints/{name}")  # No instance has an underscore in its ID.

    def stat(self, key: Key, known: Snapshot | None = None) -> Snapshot:
        for _ in range(_TRIES):
            with self._open("HEAD", key) as reply:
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
        with self._open("GET", key) as reply:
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
        checksum = sha256_of(content).hex()  # The store refuses a body that does not match it.
        headers = {"content-length": str(content.tell()), "x-amz-content-sha256": checksum, _CHECKSUM: checksum}
        headers |= {"if-match": replacing} if replacing else {"if-none-match": "*"}
        with self._open("PUT", key, headers | {"content-type": "application/octet-stream"}, chunks(content)) as reply:
            if not reply:
                raise ChangedError(f"{key.name} has been removed")
            return str(reply.headers["ETag"])

    def delete(self, key: Key) -> None:
        with self._open("DELETE", key):
            pass

    def file_names(self) -> Iterator[str]:
        prefix = self.file_key("").name
        query = {"list-type": "2", "prefix": prefix}
        while True:
            with self._open("GET", Key(self._bucket, ""), query=query) as reply:
                page = reply.read().decode() if reply else ""
            yield from (name.removeprefix(prefix) for name in aws.xml_values(page, "Key"))
            token = aws.xml_value(page, "NextContinuationToken")
            if not token:
                return
            query["continuation-token"] = token

    def _read_edge(self, key: Key, start: int, revision: str) -> bytes | None:
        """None if the object is no longer that revision."""
        with self._open("GET", key, {"range": f"bytes={start}-{start + EDGE - 1}"}) as reply:
            return reply.read(EDGE) if reply and reply.headers["ETag"] == revision else None

    def _fresh_credentials(self) -> aws.Credentials:
        if not self._credentials or time.monotonic() - self._credentials_found_at > aws.RENEW_AFTER:
            self._credentials = aws.find_credentials(self._variables, self._region)
            self._credentials_found_at = time.monotonic()
        return self._credentials

    @contextmanager
    def _open(
        self,
        method: str,
        key: Key,
        headers: Mapping[str, str] | None = None,
        body: Iterator[bytes] | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Iterator[HTTPResponse | None]:
        """Gives None if there is no such object."""
        path = quote(f"{key.bucket}/{key.name}")
        url = f"{self._endpoint}/{path}"
        if query:
            url += f"?{urlencode(query, quote_via=quote)}"
        try:
            headers = {"x-amz-content-sha256": _NO_BODY, **(headers or {})}
            headers = aws.signed(method, url, headers, self._fresh_credentials(), self._region, time.time())
            with self._opener.open(Request(url, body, headers, method=method), timeout=30) as reply:
                yield reply
        except HTTPError as error:
            code = aws.xml_value(error.read().decode(errors="replace"), "Code") or error.reason
            is_absent = error.code in (404, 416) and code != "NoSuchBucket"
            if not is_absent:
                message = f"S3 refused {method} of {key.bucket}/{key.name}: {code}"
                raise _error_type(error.code, code)(message) from None
            yield None
        except (OSError, HTTPException) as error:
            raise StoreError(f"cannot read S3: {error}") from None


def _error_type(status: int, code: str) -> type[StoreError]:
    if status in (409, 412):
        return ChangedError
    if status == 507 or "Quota" in code:
        return FullError
    return StoreError
