"""Real servers on loopback."""

import base64
import json
import os
import subprocess
import time
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer
from socket import SHUT_WR, create_connection
from socketserver import BaseRequestHandler
from threading import Thread
from urllib.parse import urlsplit

import boto3
import yaml
from botocore.exceptions import BotoCoreError, ClientError

from support.sandbox import eventually, free_ports

REGISTRY_LOGIN = "ci:sesame"
_HTPASSWD = "ci:$2b$04$VRKZENPGnjC33B/ULqwFBOjpK6.z8cpt0p3G0KjSeEjt1H67xieyS\n"


@contextmanager
def _running(command, folder, env):
    folder.mkdir(exist_ok=True)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | env, cwd=folder, **quiet) as server:
        try:
            yield
        finally:
            server.kill()


@contextmanager
def s3_server(folder):
    """SeaweedFS, with a bucket called `studio`. Gives the variables that a client needs."""
    names = [f"-{part}.port{suffix}" for part in ("master", "volume", "filer", "s3") for suffix in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    login = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": "tests", "AWS_DEFAULT_REGION": "us-east-1"}
    endpoint = f"http://127.0.0.1:{ports['-s3.port']}"
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-master.telemetry=false"]
    command += ["-s3.port.iceberg=0", *(f"{name}={port}" for name, port in ports.items())]
    client = boto3.Session("tests", "tests", region_name="us-east-1").client("s3", endpoint_url=endpoint)

    def has_bucket():
        try:
            return client.list_buckets()["Buckets"] or not client.create_bucket(Bucket="studio")
        except (BotoCoreError, ClientError):
            return False

    with _running(command, folder, login):
        eventually(has_bucket)
        yield login | {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}


@contextmanager
def registry_server(folder):
    """Docker's registry, behind a login that is in `folder`/config.json. Gives its host."""
    (port,) = free_ports(1)
    host = f"127.0.0.1:{port}"
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "images")}},
        "http": {"addr": host},
        "auth": {"htpasswd": {"realm": "tests", "path": "htpasswd"}},
    }
    folder.mkdir()
    (folder / "htpasswd").write_text(_HTPASSWD)
    (folder / "registry.yml").write_text(json.dumps(settings))
    login = {"auths": {host: {"auth": base64.b64encode(REGISTRY_LOGIN.encode()).decode()}}}
    (folder / "config.json").write_text(json.dumps(login))
    with _running(["docker-registry", "serve", "registry.yml"], folder, {}):
        eventually(lambda: create_connection(("127.0.0.1", port))).close()
        yield host


@contextmanager
def slow_link(sandbox, folder, bytes_per_second=2_000_000):
    """Gives the variables with which a client reaches the sandbox's API over a slow link."""
    config = yaml.safe_load((sandbox.folder / "kubeconfig").read_text())
    cluster = config["clusters"][0]["cluster"]
    api = ("127.0.0.1", urlsplit(cluster["server"]).port)

    def carry(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                time.sleep(len(data) / bytes_per_second)
                target.sendall(data)
            target.shutdown(SHUT_WR)

    class Link(BaseRequestHandler):
        def handle(self):
            with create_connection(api) as server:
                Thread(target=carry, args=(self.request, server), daemon=True).start()
                carry(server, self.request)

    with serving(Link) as port:
        cluster["server"] = f"https://127.0.0.1:{port}"
        (path := folder / "slow-kubeconfig").write_text(json.dumps(config))
        yield {"KUBECONFIG": str(path)}


@contextmanager
def serving(handler):
    """Serves in a thread, and gives the port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
