"""Running a command in a pod, with its input and output checked from end to end."""

import hashlib
import io
import json
import secrets
from collections.abc import Sequence
from contextlib import closing
from typing import IO, cast

from kubernetes.stream.ws_client import ERROR_CHANNEL, STDERR_CHANNEL, STDIN_CHANNEL, STDOUT_CHANNEL
from websocket import ABNF, WebSocketException

from worldstack.cluster.api.client import Cluster
from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import Manifest

_CHUNK = 1 << 18
_SHA256_LENGTH = 64

# When a command ends, Kubernetes drops the output that a slow reader has yet to take, and still reports success. So the
# output ends with a mark and its checksum, and the shell stays until we answer that we have it all.
_WRAPPER = r"""
folder=$(mktemp -d "$1/transfer.XXXXXX") || exit
trap 'rm -rf "$folder"' EXIT
size=$2 checksum=$3 mark=$4
shift 4
head -c "$size" >"$folder/input"
[ "$(sha256sum <"$folder/input")" = "$checksum  -" ] || { echo "what was sent did not arrive whole" >&2; exit 1; }
mkfifo "$folder/output"
sha256sum <"$folder/output" >"$folder/checksum" &
{ "$@" <"$folder/input"; echo $? >"$folder/status"; } | tee "$folder/output"
wait
printf '%s%.64s' "$mark" "$(cat "$folder/checksum")"
read -r _
exit "$(cat "$folder/status")"
"""


class _CheckedOutput:
    """Passes on what the command printed, and holds back the mark and checksum that follow it."""

    def __init__(self, into: IO[bytes]) -> None:
        self.mark = secrets.token_hex(16)
        self._into, self._tail, self._hash = into, b"", hashlib.sha256()

    def write(self, data: bytes) -> None:
        data, held = self._tail + data, len(self.mark) + _SHA256_LENGTH
        self._into.write(data[:-held])
        self._hash.update(data[:-held])
        self._tail = data[-held:]

    @property
    def has_ended(self) -> bool:
        return self._tail[:-_SHA256_LENGTH] == self.mark.encode()

    @property
    def is_whole(self) -> bool:
        return self._tail == (self.mark + self._hash.hexdigest()).encode()


def execute(
    cluster: Cluster,
    pod: Manifest,
    command: Sequence[str],
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    folder: str = "/tmp",
    container: str | None = None,
) -> str:
    """Run it in a container, by default the pod's first. Returns what it printed, unless that goes to `stdout`.

    The command starts only once all of `stdin` has arrived in the pod's `folder`.
    """
    source, printed, complaints, status = stdin or io.BytesIO(), io.BytesIO(), io.BytesIO(), io.BytesIO()
    output, size = _CheckedOutput(stdout or printed), source.seek(0, io.SEEK_END)
    words = ["sh", "-c", _WRAPPER, "sh", folder, str(size), checksum(source), output.mark, *command]
    query = [*(("command", word) for word in words), *((name, "true") for name in ("stdin", "stdout", "stderr"))]
    query.append(("container", container or pod["spec"]["containers"][0]["name"]))
    streams = {STDOUT_CHANNEL: output.write, STDERR_CHANNEL: complaints.write, ERROR_CHANNEL: status.write}
    where = f"pod {pod['metadata']['name']}"
    try:
        with closing(cluster.open_socket(f"{cluster.path(pod)}/exec", query)) as socket:
            while chunk := source.read(_CHUNK):
                socket.send_binary(bytes([STDIN_CHANNEL]) + chunk)
            while (frame := socket.recv_data())[0] != ABNF.OPCODE_CLOSE:
                if len(data := frame[1]) > 1:
                    streams[data[0]](data[1:])
                    if data[0] == STDOUT_CHANNEL and output.has_ended:
                        socket.send_binary(bytes([STDIN_CHANNEL]) + b"\n")
    except (WebSocketException, OSError) as error:
        if not status.getvalue():
            raise WorldstackError(f"Cannot run a command in {where}: {error}") from None
    outcome = json.loads(status.getvalue() or "{}")
    if outcome.get("status") != "Success":
        reason = complaints.getvalue().decode(errors="replace").strip().removeprefix("worldstack: ")
        raise WorldstackError(f"In {where}: {reason or outcome.get('message', 'the connection was lost')}")
    if not output.is_whole:
        raise WorldstackError(f"What {where} sent did not arrive whole. Run this again.")
    return printed.getvalue().decode()


def checksum(content: IO[bytes]) -> str:
    """Of a whole file, which is left at its start."""
    content.seek(0)
    found = hashlib.file_digest(cast(io.BufferedIOBase, content), "sha256").hexdigest()
    content.seek(0)
    return found
