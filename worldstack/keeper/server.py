"""What start.sh asks of the keeper, over the pod's loopback, in as much of HTTP as busybox's wget needs."""

import socketserver
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from worldstack.keeper.paths import PORT
from worldstack.keeper.sidecar import Sidecar


def serve(sidecar: Sidecar, report: Callable[[], Iterable[str]]) -> None:
    """In threads of its own."""
    answers: dict[bytes, Callable[[], Iterable[str]]] = {
        b"/boot": lambda: [sidecar.boot()],
        b"/refusal": lambda: [sidecar.refusal, "\n"],
        b"/ticking": lambda: [sidecar.ticking()],
        b"/stop-order": lambda: [sidecar.await_order("stop")],
        b"/kill-order": lambda: [sidecar.await_order("kill")],
        b"/pause-order": lambda: [sidecar.await_order("pause")],
        b"/resume-order": lambda: [sidecar.await_order("resume")],
        b"/exited": lambda: [sidecar.exited()],
        b"/leaving": lambda: [sidecar.leave()],
        b"/report": report,
    }

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            path = b"".join(self.rfile.readline().split()[1:2])
            while self.rfile.readline().strip():
                pass
            with suppress(ConnectionError):
                parts = answers[path]()
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
                self.wfile.writelines(part.encode() for part in parts)

    socketserver.ThreadingTCPServer.allow_reuse_address = socketserver.ThreadingTCPServer.daemon_threads = True
    server = socketserver.ThreadingTCPServer(("127.0.0.1", PORT), Handler)
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
