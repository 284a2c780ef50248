"""Starts each Python that the cluster tests run with less CPU. test_packaging runs without it."""

import os
import sys

# Pulumi has pip list the installed packages at every run, and they never change during the tests.
if sys.orig_argv[1:4] == ["-m", "pip", "list"] and os.environ.get("TEST_PIP_LIST"):
    with open(os.environ["TEST_PIP_LIST"], "rb") as packages:  # noqa: PTH123
        sys.stdout.buffer.write(packages.read())
    sys.stdout.flush()
    os._exit(0)

if sys.argv[0].endswith(("/worldstack", "/pulumi-language-python-exec")) and os.environ.get("TEST_FORK_SERVER"):
    import json
    import signal
    import socket

    server = socket.socket(socket.AF_UNIX)
    server.connect(os.environ["TEST_FORK_SERVER"])
    socket.send_fds(server, [b"\0"], [0, 1, 2])
    server.sendall(json.dumps([sys.argv, dict(os.environ), os.getcwd()]).encode() + b"\n")  # noqa: PTH109
    signal.signal(signal.SIGINT, lambda *_: server.sendall(bytes([signal.SIGINT])))
    os._exit((server.recv(1) or b"\1")[0])
