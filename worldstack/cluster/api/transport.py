"""Requests and WebSockets to an API server, by the same TLS, proxy and identity.

The Kubernetes library's own send no impersonation, and open a WebSocket through no proxy but an HTTP one.
"""

import socket
import ssl
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment

import socks
from kubernetes.client.rest import should_bypass_proxies
from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, Retry, Timeout, make_headers
from urllib3.contrib.socks import SOCKSProxyManager
from websocket import WebSocket

from worldstack.cluster.api.kubeconfig import Access

_CONNECT_SECONDS = 10


class Transport:
    def __init__(self, access: Access, connections: int) -> None:
        self._access, settings = access, access.settings
        self._server, self._proxy = urlsplit(settings.host), urlsplit(access.proxy or _usual_proxy(settings.host))
        self._tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        # Go is less strict than Python 3.13, which rejects the authorities of older EKS and GKE clusters.
        self._tls.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        if not settings.verify_ssl:
            self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE
        if settings.cert_file:
            self._tls.load_cert_chain(settings.cert_file, settings.key_file)
        self._name = settings.tls_server_name or self._server.hostname
        options: dict[str, Any] = {
            "maxsize": connections,
            "retries": Retry(total=2, backoff_factor=0.2, raise_on_status=False),
        }
        if self._server.scheme == "https":
            options |= {"ssl_context": self._tls, "server_hostname": self._name, "cert_reqs": self._tls.verify_mode}
        self._login = [unquote(each) for each in (self._proxy.username, self._proxy.password) if each]
        if self._proxy.scheme.startswith("socks"):  # As in Go, the proxy looks the server's name up.
            address = f"socks5h://{self._proxy.netloc.rpartition('@')[2]}"
            self._pool: PoolManager = SOCKSProxyManager(address, *self._login, **options)  # type: ignore[arg-type]
        elif self._proxy.netloc:
            login = make_headers(proxy_basic_auth=":".join(self._login) or None)
            self._pool = ProxyManager(self._proxy.geturl(), proxy_headers=login, **options)
        else:
            self._pool = PoolManager(**options)

    def request(
        self, method: str, target: str, body: bytes | None, content_type: str, seconds: int | None
    ) -> BaseHTTPResponse:
        (headers := self._access.headers()).update({"Content-Type": content_type, "User-Agent": "worldstack"})
        url, timeout = self._access.settings.host + target, Timeout(connect=_CONNECT_SECONDS, read=seconds)
        return self._pool.urlopen(method, url, body=body, headers=headers, timeout=timeout, preload_content=False)

    def open_socket(self, target: str) -> WebSocket:
        address = (self._server.hostname, self._server.port or (443 if self._server.scheme == "https" else 80))
        if self._proxy.netloc:
            kind = socks.SOCKS5 if self._proxy.scheme.startswith("socks") else socks.HTTP
            proxy = (kind, self._proxy.hostname, self._proxy.port, True, *self._login)
            connection = socks.create_connection(address, _CONNECT_SECONDS, None, *proxy)
        else:
            connection = socket.create_connection(address, _CONNECT_SECONDS)
        for option in ((socket.IPPROTO_TCP, socket.TCP_NODELAY), (socket.SOL_SOCKET, socket.SO_KEEPALIVE)):
            connection.setsockopt(*option, 1)
        if self._server.scheme == "https":
            connection = self._tls.wrap_socket(connection, server_hostname=self._name)
        connection.settimeout(None)
        # Version 4 cannot close standard input, which we never do.
        (opened := WebSocket()).connect(  # type: ignore[no-untyped-call]
            self._access.settings.host.replace("http", "ws", 1) + target,
            socket=connection,
            header=[f"{name}: {value}" for name, value in self._access.headers().iteritems()],
            subprotocols=["v4.channel.k8s.io"],
        )
        return opened


def _usual_proxy(server: str) -> str:
    """The one that HTTPS_PROXY and NO_PROXY give. Go uses none for this machine."""
    proxies, parts = getproxies_environment(), urlsplit(server)
    try:
        is_local = ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_local = parts.hostname == "localhost"
    proxy = "" if is_local or should_bypass_proxies(server, proxies.get("no", "")) else proxies.get(parts.scheme, "")
    return proxy if "://" in proxy or not proxy else f"http://{proxy}"
