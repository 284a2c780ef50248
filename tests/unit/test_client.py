"""Replies that no healthy cluster gives."""

import json
from socketserver import StreamRequestHandler

import pytest

from support.servers import serving
from worldstack.cluster.api.client import Cluster, UnreachableError


@pytest.mark.parametrize(
    ("reply", "is_log", "cause"),
    [
        (b"Transfer-Encoding: chunked\r\n\r\n3\r\nhi\n\r\n", True, "Cannot reach the cluster"),
        (b"Content-Length: 99\r\n\r\n{", False, "Cannot reach the cluster"),
        (b"Content-Length: 6\r\n\r\n<html>", False, "does not answer as Kubernetes does"),
    ],
    ids=["a dropped log", "cut short", "a login page"],
)
def test_a_broken_reply_is_an_error_that_names_the_cluster(reply, is_log, cause):
    class Handler(StreamRequestHandler):
        def handle(self):
            assert b"\r\n" in self.rfile
            self.wfile.write(b"HTTP/1.1 200 OK\r\n" + reply)

    with serving(Handler) as port:
        config = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        }
        cluster = Cluster("c", json.dumps({"apiVersion": "v1", "kind": "Config", **config}))
        read = cluster.lines if is_log else cluster.read
        with pytest.raises(UnreachableError, match=cause):
            list(read("/path"))
