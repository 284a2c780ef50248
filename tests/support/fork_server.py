"""Runs `worldstack` and the Pulumi program in forks of a process that has done their imports.

Those are most of a short command's CPU. startup/sitecustomize.py is the client. Usage: fork_server.py SOCKET
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading
from pathlib import Path

import worldstack.automation.doctor.examination
import worldstack.automation.environments.management
import worldstack.automation.releases.rollback
import worldstack.cli.app
import worldstack.components
import worldstack.operations.live_stack  # noqa: F401


def go_to_background():
    """Whoever started the server then sees the command end, and its output close."""
    if os.fork():
        os._exit(0)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(nowhere, number)


def serve(path):
    """Returns only in a fork, with the connection of its client. The server ends when its socket is removed."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(path, family=socket.AF_UNIX)
    listener.settimeout(1)
    go_to_background()
    while Path(path).exists():
        try:
            client, _ = listener.accept()
        except TimeoutError:
            continue
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return client
        client.close()
    sys.exit()


def follow_signals(client):
    while number := client.recv(1):
        os.kill(os.getpid(), number[0])
    os._exit(1)  # The client was killed.


def run_as(client):
    for number, descriptor in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.argv, variables, folder = json.loads(client.makefile().readline())
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    sys.orig_argv = [sys.executable, *sys.argv]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=follow_signals, args=[client], daemon=True).start()
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        return stop.code or 0
    return 0


if __name__ == "__main__":
    gc.freeze()
    connection = serve(sys.argv[1])
    status = run_as(connection)
    sys.stdout.flush()
    connection.sendall(bytes([status]))
    os._exit(0)
