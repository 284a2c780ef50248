"""As much of Vault's transit engine as Pulumi's secrets provider uses. It hides nothing."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from support.servers import serving


class _Transit(BaseHTTPRequestHandler):
    def do_PUT(self):
        (key,) = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).values()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": {"plaintext": key, "ciphertext": key}}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def vault_server():
    """Gives the variables that a client needs."""
    with serving(_Transit) as port:
        yield {"VAULT_SERVER_URL": f"http://127.0.0.1:{port}", "VAULT_SERVER_TOKEN": "tests"}
