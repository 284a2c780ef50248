"""As much of HTTP as busybox's wget and Prometheus need."""

import socket
import socketserver
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

Answers = Mapping[bytes, Callable[[], Iterable[str]]]
"""By path."""

_NOT_FOUND = b"HTTP/1.0 404 Not Found\r\n\r\n"
_FOUND = b"HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n"


def serve(host: str, port: int, answers: Answers) -> None:
    """Returns at once, and serves in threads of its own."""

    class Handler(socketserver.StreamRequestHandler):
        timeout = 60

        def handle(self) -> None:
            with suppress(ConnectionError, TimeoutError):  # The client has gone, so there is nobody to tell.
                path = self._read_request()
                self.connection.settimeout(None)  # A report may take long.
                if path not in answers:
                    self.wfile.write(_NOT_FOUND)
                    return
                parts = answers[path]()
                self.wfile.write(_FOUND)
                self.wfile.writelines(part.encode() for part in parts)

        def _read_request(self) -> bytes:
            """Returns its path."""
            words = self.rfile.readline(4096).split()
            while self.rfile.readline(4096).strip():  # The headers end with an empty line.
                pass
            return words[1].partition(b"?")[0] if len(words) > 1 else b""

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = True
        daemon_threads = True
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    server = Server((host, port), Handler)
    # It is never shut down, so it need not poll for that.
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": None}, daemon=True).start()
