"""One HTTP/1.0 exchange over a socket."""

import socket


def body_of_reply(address: tuple[str, int], request: str, timeout: float, most_bytes: int) -> bytes:
    """`most_bytes` counts the reply's head too."""
    with socket.create_connection(address, timeout) as connection:
        connection.sendall(request.encode())
        _, _, body = connection.makefile("rb").read(most_bytes).partition(b"\r\n\r\n")
    return body
