"""Finding out whether anything listens on a port."""

import socket
from enum import Enum, auto


class Port(Enum):
    OPEN = auto()
    CLOSED = auto()
    """The host refused the connection, which shows that the host is there."""
    SILENT = auto()
    """There was no answer in time, or no way to the host."""


def probe(host: str, port: int, timeout: float) -> Port:
    try:
        socket.create_connection((host, port), timeout).close()
    except ConnectionRefusedError:
        return Port.CLOSED
    except OSError:
        return Port.SILENT
    return Port.OPEN
