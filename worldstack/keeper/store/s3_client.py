"""Requests to S3: signed, tried again where that may help, and with each refusal as one of our errors."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import IO
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlencode
from urllib.request import HTTPSHandler, Request, build_opener

from worldstack.keeper.store import aws
from worldstack.keeper.store.base import (
    ChangedError,
    FullError,
    Key,
    NoConnectionError,
    StoreError,
    chunks,
    tls_context,
)

_PAUSES = (0.2, 0.5, 1.2)
"""Seconds before each further try. R2 takes one write a second to a key, so the last is longer than that."""
_PASSING_STATUSES = (429, 500, 502, 503, 504)
_PASSING_CODES = ("RequestTimeout", "ConditionalRequestConflict", "OperationAborted")
_NO_BODY = hashlib.sha256().hexdigest()


class UnsupportedError(StoreError):
    """The store does not implement the request, or one of its headers."""


class MayHaveWrittenError(ChangedError):
    """A condition has failed after a try whose outcome is unknown. That try may be what changed the object."""


class _PassingError(StoreError):
    pass


class S3Client:
    def __init__(self, variables: Mapping[str, str]) -> None:
        variables = {name: value.strip() for name, value in variables.items()}  # A Secret often ends in a newline.
        self._variables = variables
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

    @contextmanager
    def open(
        self,
        method: str,
        key: Key,
        headers: Mapping[str, str] | None = None,
        body: IO[bytes] | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Iterator[HTTPResponse | None]:
        """Gives None if there is no such object."""
        url = f"{self._endpoint}/{quote(f'{key.bucket}/{key.name}')}"
        if query:
            url += f"?{urlencode(query, quote_via=quote)}"
        reply = self._send_with_retries(method, url, {"x-amz-content-sha256": _NO_BODY, **(headers or {})}, body)
        if not reply:
            yield None
            return
        try:
            with reply:
                yield reply
        except (OSError, HTTPException) as error:
            raise StoreError(f"cannot read S3: {error}") from None

    def _send_with_retries(
        self, method: str, url: str, headers: Mapping[str, str], body: IO[bytes] | None
    ) -> HTTPResponse | None:
        pauses = list(_PAUSES)
        while True:
            try:
                return self._send(method, url, headers, body)
            except _PassingError:
                if not pauses:
                    raise
                time.sleep(pauses.pop(0))
            except ChangedError as error:
                if len(pauses) < len(_PAUSES):
                    raise MayHaveWrittenError(str(error)) from None
                raise

    def _send(self, method: str, url: str, headers: Mapping[str, str], body: IO[bytes] | None) -> HTTPResponse | None:
        try:
            signed = aws.signed(method, url, headers, self._fresh_credentials(), self._region, time.time())
            request = Request(url, chunks(body) if body else None, signed, method=method)
            reply: HTTPResponse = self._opener.open(request, timeout=30)
        except HTTPError as error:
            code = aws.xml_value(error.read().decode(errors="replace"), "Code") or error.reason
            if error.code in (404, 416) and code != "NoSuchBucket":
                return None
            message = f"S3 refused {method} of {url.removeprefix(self._endpoint)[1:]}: {code}"
            region = error.headers.get("x-amz-bucket-region", self._region)
            if region != self._region:
                message += f". The bucket is in {region}, so set snapshots.region to that"
            raise _error_type(error.code, code)(message) from None
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            message = f"cannot read S3: {cause}"
            if isinstance(cause, ConnectionResetError | BrokenPipeError):
                raise _PassingError(message) from None
            raise NoConnectionError(message) from None
        return reply

    def _fresh_credentials(self) -> aws.Credentials:
        if not self._credentials or time.monotonic() - self._credentials_found_at > aws.RENEW_AFTER:
            self._credentials = aws.find_credentials(self._variables, self._region)
            self._credentials_found_at = time.monotonic()
        return self._credentials


def _error_type(status: int, code: str) -> type[StoreError]:
    if status == 507 or "Quota" in code:
        return FullError
    if status in _PASSING_STATUSES or code in _PASSING_CODES:
        return _PassingError
    if status in (409, 412):
        return ChangedError
    if status == 501:
        return UnsupportedError
    return StoreError
