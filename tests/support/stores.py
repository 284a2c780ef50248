"""Real stores, with the engine's side of them played by other clients than the keeper's."""

import os
import subprocess
from contextlib import contextmanager

import boto3

from support import ROOT
from support.servers import nats_server, s3_server

CHEAP_RESTIC = {"WORLDSTACK_RESTIC": str(ROOT / "tests/support/restic/restic"), "PATH": os.environ["PATH"]}
GAME = {"CARDINAL_ORG": "studio", "CARDINAL_PROJECT": "arena"}


class NatsEngine:
    def __init__(self, url):
        self.variables = GAME | {"NATS_URL": url}

    def nats(self, *arguments, content=b""):
        env = os.environ | self.variables
        done = subprocess.run(["nats", *arguments], input=content, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def save(self, key, content):
        self.nats("object", "add", key.bucket)
        self.nats("object", "put", key.bucket, "--name", key.name, "--force", content=content)

    def load(self, key):
        return self.nats("object", "get", key.bucket, key.name, "--output=/dev/stdout", "--force", "--no-progress")


class S3Engine:
    def __init__(self, login):
        self.variables = GAME | login | {"CARDINAL_S3_BUCKET": "studio"}
        session = boto3.Session("tests", "tests", region_name="us-east-1")
        self.client = session.client("s3", endpoint_url=login["AWS_ENDPOINT_URL"])

    def save(self, key, content):
        self.client.put_object(Bucket=key.bucket, Key=key.name, Body=content)

    def load(self, key):
        return self.client.get_object(Bucket=key.bucket, Key=key.name)["Body"].read()


@contextmanager
def engine_on(storage, folder):
    if storage == "s3":
        with s3_server(folder) as login:
            yield S3Engine(login)
    else:
        with nats_server(folder) as port:
            yield NatsEngine(f"nats://127.0.0.1:{port}")


def s3_tier(address, login):
    """The lines of a tier whose worlds are in the tests' S3 server."""
    store = {"storage": "s3", "bucket": "studio", "endpoint": f"http://{address}", "region": "us-east-1"}
    lines = [f'snapshots.{key} = "{value}"' for key, value in store.items()]
    lines += (f'shards."*".env.{name} = "{login[name]}"' for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    return "\n".join(lines)
