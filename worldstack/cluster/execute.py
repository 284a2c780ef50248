"""Running a command in a pod, with files streamed in and out."""

import io
import json
from collections.abc import Sequence
from contextlib import closing
from typing import IO

from websocket import ABNF, WebSocketException

from worldstack.cluster.client import Cluster
from worldstack.errors import WorldstackError
from worldstack.k8s.objects import Manifest

# The first byte of each frame of Kubernetes' streaming protocol.
_STDIN, _STDOUT, _STDERR, _STATUS, _CLOSE = 0, 1, 2, 3, 255
_CHUNK = 1 << 18


def execute(
    cluster: Cluster,
    pod: Manifest,
    command: Sequence[str],
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> str:
    """Run it in the pod's first container. Returns what it printed, unless that goes to `stdout`."""
    query = [("command", word) for word in command] + [("stdout", "true"), ("stderr", "true")]
    query += [("container", pod["spec"]["containers"][0]["name"]), ("stdin", "true" if stdin else "false")]
    printed, complaints, status = io.BytesIO(), io.BytesIO(), io.BytesIO()
    streams = {_STDOUT: stdout or printed, _STDERR: complaints, _STATUS: status}
    where = f"pod {pod['metadata']['name']}"
    try:
        with closing(cluster.open_socket(f"{cluster.path(pod)}/exec", query)) as socket:
            while stdin and (chunk := stdin.read(_CHUNK)):
                socket.send_binary(bytes([_STDIN]) + chunk)
            if stdin:
                socket.send_binary(bytes([_CLOSE, _STDIN]))
            while (frame := socket.recv_data())[0] != ABNF.OPCODE_CLOSE:
                if len(data := frame[1]) > 1:
                    streams[data[0]].write(data[1:])
    except (WebSocketException, OSError) as error:
        if not status.getvalue():
            raise WorldstackError(f"Cannot run a command in {where}: {error}") from None
    # Only a final status shows that no output was cut off.
    outcome = json.loads(status.getvalue() or "{}")
    if outcome.get("status") != "Success":
        reason = complaints.getvalue().decode(errors="replace").strip() or outcome.get(
            "message", "the connection was lost"
        )
        raise WorldstackError(f"In {where}: {reason.removeprefix('worldstack: ')}")
    return printed.getvalue().decode()
