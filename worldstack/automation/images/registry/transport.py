"""HTTP for a registry: what fails for a moment is tried again, and a login stays with the host that it is for."""

import ipaddress
import re
import time
from collections.abc import Mapping
from urllib.parse import urljoin, urlsplit

from requests import RequestException, Response, Session
from requests.exceptions import ChunkedEncodingError, SSLError
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader, ProtocolError

from worldstack import __version__
from worldstack.automation.images.registry.certificates import CertificateAdapter, certificate_files
from worldstack.errors import WorldstackError

PAUSES = (0.5, 1, 2, 4)
"""The seconds before each further try, unless the registry asks for more."""
LONGEST_PAUSE = 60
_MOST_REDIRECTS = 10

Form = dict[str, str]


class _SessionWithoutRedirects(Session):
    """requests would take a form on to any host, and add a password from .netrc."""

    def get_redirect_target(self, resp: Response) -> None:
        return None


class Transport:
    def __init__(self, host: str) -> None:
        self._has_had_reply = False
        self._session = _SessionWithoutRedirects()
        self._session.auth = lambda request: request  # Without one, requests sends the password in .netrc.
        self._session.headers["User-Agent"] = f"worldstack/{__version__}"
        certificates = certificate_files(host)
        if certificates:
            self._session.mount("https://", CertificateAdapter(certificates))
        is_plain = _is_loopback(f"//{host}") and not certificates
        self.base_url = f"http://{host}" if is_plain else f"https://{host}"

    def send(self, method: str, url: str, headers: Mapping[str, str], body: bytes | Form | None = None) -> Response:
        """A redirect to another host is followed without the login."""
        for _ in range(_MOST_REDIRECTS):
            reply = self._send_with_retries(method, url, headers, body)
            if not reply.is_redirect:
                return reply
            target = location_of(reply)
            if not is_same_origin(url, target):
                if isinstance(body, dict):
                    raise WorldstackError(
                        f"{host_of(url)} redirects to {host_of(target)}, which may not have its login."
                    )
                headers = {name: value for name, value in headers.items() if name != "Authorization"}
            url = target
        raise WorldstackError(f"{host_of(url)} redirects more than {_MOST_REDIRECTS} times.")

    def _send_with_retries(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | Form | None
    ) -> Response:
        for pause in PAUSES:
            try:
                reply = self._send_once(method, url, headers, body)
            except RequestException as error:
                if not self._is_worth_retrying(error):
                    raise _unreachable(url, error) from None
                time.sleep(pause)
                continue
            if not is_temporary(reply) or retry_after(reply) > LONGEST_PAUSE:
                return reply
            time.sleep(max(pause, retry_after(reply)))

        try:
            return self._send_once(method, url, headers, body)
        except RequestException as error:
            raise _unreachable(url, error) from None

    def _send_once(self, method: str, url: str, headers: Mapping[str, str], body: bytes | Form | None) -> Response:
        # As in Docker, no proxy stands between two programs on one machine.
        proxies = {"no_proxy": str(urlsplit(url).hostname)} if _is_loopback(url) else {}
        timeout = (10, 300 if body else 30)
        reply = self._session.request(method, url, headers=headers, data=body, proxies=proxies, timeout=timeout)
        self._has_had_reply = True
        return reply

    def _is_worth_retrying(self, error: RequestException) -> bool:
        """A host that could never be reached is more likely misspelt than busy, so that is told at once."""
        was_dropped = isinstance(error, ChunkedEncodingError) or isinstance(error.__context__, ProtocolError)
        return was_dropped or self._has_had_reply


def is_temporary(reply: Response) -> bool:
    return reply.status_code in (408, 429, 500) or reply.status_code >= 502


def retry_after(reply: Response) -> float:
    """The seconds that the reply asks us to wait."""
    try:
        return Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0


def location_of(reply: Response) -> str:
    """It may be relative to the request's URL."""
    try:
        return urljoin(reply.url, reply.headers["Location"])
    except (KeyError, ValueError):
        raise WorldstackError(f"{host_of(reply.url)} answered {reply.status_code} with no usable Location.") from None


def host_of(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def is_same_origin(one: str, other: str) -> bool:
    return _origin(one) == _origin(other)


def _origin(url: str) -> tuple[str, str]:
    scheme = urlsplit(url).scheme
    usual_port = ":443" if scheme == "https" else ":80"
    return scheme, urlsplit(url).netloc.lower().removesuffix(usual_port)


def _is_loopback(url: str) -> bool:
    name = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


def _unreachable(url: str, error: RequestException) -> WorldstackError:
    reason = re.sub(r"\?\S+", "", str(error))  # The query of an upload's URL is a credential too.
    if isinstance(error, SSLError):
        reason += f". If it has a private CA, put that in /etc/docker/certs.d/{host_of(url)}/ca.crt."
    return WorldstackError(f"Cannot reach {host_of(url)}: {reason}")
