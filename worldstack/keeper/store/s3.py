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

_NO_BODY = hashlib.sha256().hexdigest()
_CHECKSUM = "x-amz-meta-sha256"


class S3(Store):
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables, self._bucket = variables, variables["CARDINAL_S3_BUCKET"]
        self._project = variables["CARDINAL_PROJECT"]
        self._game = f"{variables['CARDINAL_ORG']}/{self._project}"
        self._region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or "us-east-1"
        endpoints = map(variables.get, ("CARDINAL_S3_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))
        self._endpoint = next(filter(None, endpoints), f"https://s3.{self._region}.{aws.domain(self._region)}").rstrip(
            "/"
        )
        self._opener = build_opener(HTTPSHandler(context=tls_context(variables)))
        self._credentials: tuple[aws.Credentials, float] | None = None

    def snapshot_key(self, instance: str, layout: Layout) -> Key:
        return Key(self._bucket, f"{self._game if layout == 'organization' else self._project}/{instance}/snapshot")

    def file_key(self, name: str) -> Key:
        return Key(self._bucket, f"{self._game}/_checkpoints/{name}")  # No instance has an underscore in its ID.

    def stat(self, key: Key, known: Snapshot | None = None) -> Snapshot:
        for _ in range(6):
            with self._open("HEAD", key) as reply:
                if not reply:
                    return Snapshot("absent")
                revision, size = reply.headers["ETag"], int(reply.headers["Content-Length"])
            if known and known.revision == revision:
                return known
            ends = []
            for start in (0, max(0, size - EDGE)) if size else ():
                with self._open("GET", key, {"range": f"bytes={start}-{start + EDGE - 1}"}) as reply:
                    ends += [reply.read(EDGE)] if reply and reply.headers["ETag"] == revision else []
            if len(ends) == 2 or not size:
                return describe(*(ends or [b"", b""]), size, revision)  # type: ignore[call-arg,arg-type]
        raise StoreError(f"{key.name} is replaced faster than it can be read")

    def get(self, key: Key, into: IO[bytes]) -> str:
        with self._open("GET", key) as reply:
            if not reply:
                return ""
            shutil.copyfileobj(reply, empty(into), CHUNK)
            if into.tell() != int(reply.headers.get("Content-Length", into.tell())):
                raise StoreError(f"{key.name} did not arrive whole")
            if (checksum := reply.headers[_CHECKSUM]) and checksum != sha256_of(into).hex():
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
        query = {"list-type": "2", "prefix": (prefix := self.file_key("").name)}
        while True:
            with self._open("GET", Key(self._bucket, ""), query=query) as reply:
                page = reply.read().decode() if reply else ""
            yield from (name.removeprefix(prefix) for name in aws.xml_values(page, "Key"))
            if not (token := "".join(aws.xml_values(page, "NextContinuationToken"))):
                return
            query["continuation-token"] = token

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
        url = f"{self._endpoint}/{quote(f'{key.bucket}/{key.name}')}?{urlencode(query or {}, quote_via=quote)}".rstrip(
            "?"
        )
        try:
            if not self._credentials or time.monotonic() - self._credentials[1] > aws.RENEW_AFTER:
                self._credentials = aws.find_credentials(self._variables, self._region), time.monotonic()
            headers = {"x-amz-content-sha256": _NO_BODY, **(headers or {})}
            headers = aws.signed(method, url, headers, self._credentials[0], self._region, time.time())
            with self._opener.open(Request(url, body, headers, method=method), timeout=30) as reply:
                yield reply
        except HTTPError as error:
            code = "".join(aws.xml_values(error.read().decode(errors="replace"), "Code")) or error.reason
            if error.code not in (404, 416) or code == "NoSuchBucket":
                is_full = error.code == 507 or "Quota" in code
                kind = ChangedError if error.code in (409, 412) else FullError if is_full else StoreError
                raise kind(f"S3 refused {method} of {key.bucket}/{key.name}: {code}") from None
            yield None
        except (OSError, HTTPException) as error:
            raise StoreError(f"cannot read S3: {error}") from None
