"""As much of HTTP as busybox's wget and Prometheus need."""

import socket
import socketserver
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

Answers = Mapping[bytes, Callable[[], Iterable[str]]]
"""By path."""

_HEAD = b"HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n"


def serve(host: str, port: int, answers: Answers) -> None:
    """In threads of its own."""

    class Handler(socketserver.StreamRequestHandler):
        timeout = 60

        def handle(self) -> None:
            with suppress(ConnectionError, TimeoutError):
                path = b"".join(self.rfile.readline(4096).split()[1:2]).partition(b"?")[0]
                while self.rfile.readline(4096).strip():
                    pass
                self.connection.settimeout(None)
                parts = answers[path]() if path in answers else None
                self.wfile.write(b"HTTP/1.0 404 Not Found\r\n\r\n" if parts is None else _HEAD)
                self.wfile.writelines(part.encode() for part in parts or ())

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    threading.Thread(target=Server((host, port), Handler).serve_forever, args=(None,), daemon=True).start()
