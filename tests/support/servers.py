"""Real servers on loopback."""

import base64
import json
import os
import subprocess
from contextlib import contextmanager
from socket import create_connection

import boto3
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
