"""Requests and WebSockets to an API server, by the same TLS, proxy and identity.

The Kubernetes library's own send no impersonation and no proxy login, and open no WebSocket through SOCKS.
"""

import socket
import ssl
from ipaddress import ip_address
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit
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
        self._access = access
        self._url: str = access.settings.host
        self._server = urlsplit(self._url)
        self._server_name = access.settings.tls_server_name or self._server.hostname
        self._proxy = urlsplit(access.proxy or _proxy_from_environment(self._url))
        self._tls = _tls_context(access.settings)
        self._pool = self._new_pool(connections)

    def request(
        self, method: str, target: str, body: bytes | None, content_type: str, read_seconds: int | None
    ) -> BaseHTTPResponse:
        headers = self._access.headers()
        headers.update({"Content-Type": content_type, "User-Agent": "worldstack"})
        timeout = Timeout(connect=_CONNECT_SECONDS, read=read_seconds)
        return self._pool.urlopen(
            method, self._url + target, body=body, headers=headers, timeout=timeout, preload_content=False
        )

    def open_socket(self, target: str) -> WebSocket:
        websocket = WebSocket()
        websocket.connect(  # type: ignore[no-untyped-call]
            self._url.replace("http", "ws", 1) + target,
            socket=self._connect(),
            header=[f"{name}: {value}" for name, value in self._access.headers().iteritems()],
            # Version 5 adds only a way to close standard input, which we never do.
            subprotocols=["v4.channel.k8s.io"],
        )
        return websocket

    def _new_pool(self, connections: int) -> PoolManager:
        options: dict[str, Any] = {
            "maxsize": connections,
            "retries": Retry(total=2, backoff_factor=0.2, raise_on_status=False),
        }
        if self._server.scheme == "https":
            options["ssl_context"] = self._tls
            options["server_hostname"] = self._server_name
            options["cert_reqs"] = self._tls.verify_mode
        if not self._proxy.netloc:
            return PoolManager(**options)
        login = _login_of(self._proxy)
        if _is_socks(self._proxy):
            # With socks5h the proxy looks the server's name up, as it does for kubectl.
            address = self._proxy.netloc.rpartition("@")[2]
            return SOCKSProxyManager(f"socks5h://{address}", *login, **options)  # type: ignore[arg-type]
        headers = make_headers(proxy_basic_auth=":".join(login) or None)
        return ProxyManager(self._proxy.geturl(), proxy_headers=headers, **options)

    def _connect(self) -> socket.socket:
        is_https = self._server.scheme == "https"
        default_port = 443 if is_https else 80
        address = (self._server.hostname, self._server.port or default_port)
        connection: socket.socket
        if self._proxy.netloc:
            connection = socks.create_connection(
                address,
                _CONNECT_SECONDS,
                proxy_type=socks.SOCKS5 if _is_socks(self._proxy) else socks.HTTP,
                proxy_addr=self._proxy.hostname,
                proxy_port=self._proxy.port,
                proxy_rdns=True,
                proxy_username=unquote(self._proxy.username or "") or None,
                proxy_password=unquote(self._proxy.password or "") or None,
            )
        else:
            connection = socket.create_connection(address, _CONNECT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if is_https:
            connection = self._tls.wrap_socket(connection, server_hostname=self._server_name)
        connection.settimeout(None)
        return connection


def _tls_context(settings: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Go is less strict than Python 3.13, which rejects the authorities of older EKS and GKE clusters.
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    if not settings.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    return context


def _is_socks(proxy: SplitResult) -> bool:
    return proxy.scheme.startswith("socks")


def _login_of(proxy: SplitResult) -> list[str]:
    """Give its user and password, as far as it has them."""
    return [unquote(each) for each in (proxy.username, proxy.password) if each]


def _proxy_from_environment(url: str) -> str:
    """Find the proxy that HTTPS_PROXY and NO_PROXY give. Like kubectl, use none for this machine."""
    proxies = getproxies_environment()
    server = urlsplit(url)
    if _is_loopback(server.hostname or "") or should_bypass_proxies(url, proxies.get("no", "")):
        return ""
    proxy = proxies.get(server.scheme, "")
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    return proxy


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
