"""The tests' own sandbox. It shares nothing with `./dev up` but the toolchain."""

import base64
import json
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from support import ROOT, SHARED
from support.processes import in_background, run_command
from worldstack.cluster.api.client import Cluster

UNFORKED = {"TEST_FORK_SERVER": ""}
"""For a command that gets signals, or is another worldstack than this checkout's."""

_API_SERVICE = "10.201.0.1"
_RESERVATIONS = ExitStack()
_RUNS_OR_ROUTES = (
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "CronJob"),
    ("networking.k8s.io/v1", "Ingress"),
    ("v1", "Service"),
    ("v1", "Pod"),
)


def free_ports(count):
    """Each stays bound, so the kernel gives it to no other test or connection. A server can still listen on it."""
    ports = []
    for _ in range(count):
        reservation = _RESERVATIONS.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        ports.append(reservation.getsockname()[1])
    return ports


class Sandbox:
    def __init__(self, folder, ports, with_crds=True, timeout=900):
        self.folder = Path(folder)
        self.timeout = timeout
        self.api_port, self.web_port, self.tls_port = ports
        self.has_crds = with_crds and (SHARED / "crds").is_dir()
        left_out = ("PULUMI_", "PYTHONDONTWRITEBYTECODE")  # An installed package has its bytecode.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(left_out)}
        self.env = inherited | {
            "API_PORT": str(self.api_port),
            "WEB_PORT": str(self.web_port),
            "TLS_PORT": str(self.tls_port),
            "CRDS": str(SHARED / "crds") if self.has_crds else "",
            "WORLDSTACK_SANDBOX": str(self.folder),
            "KUBECONFIG": str(self.folder / "kubeconfig"),
            "PATH": f"{os.environ['PATH']}:{ROOT / 'sandbox/bin'}",
            "PULUMI_HOME": f"{os.environ['WORLDSTACK_CACHE']}/pulumi",
            "PULUMI_CONFIG_PASSPHRASE": "",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        }

    def run(self, *command, status=0, env=None, **options):
        """The command's output, stderr included. `status=None` takes any but 0."""
        done = run_command(command, self.timeout, env=self.env | (env or {}), **options)
        is_expected = done.returncode != 0 if status is None else done.returncode == status
        assert is_expected, done.stdout + (done.stderr or "")
        assert "Traceback (most recent call last)" not in done.stdout, done.stdout
        return done.stdout

    def in_background(self, *command, env=None, **options):
        return in_background(command, env=self.env | UNFORKED | (env or {}), **options)

    def kill_midway(self, *command, at, **options):
        """Kill a command and its children as soon as it prints `at`."""
        with self.in_background(*command, start_new_session=True, **options) as process:
            process.await_line(at)
            self.run("pkill", "-KILL", "--session", process.pid)  # Pulumi's plugins have process groups of their own.

    @property
    def inside(self):
        """The words before a command that is to run in the first node's network."""
        return [ROOT / "sandbox/cluster.sh", "run", self.folder]

    def control(self, verb, *arguments):
        self.run(ROOT / "sandbox/cluster.sh", verb, self.folder, *arguments)

    def load_from_cache(self, archive):
        """Any other cluster pulls the official image."""
        if (self.folder / "running").exists():
            self.control("load", Path(os.environ["WORLDSTACK_CACHE"], archive))

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, stderr=subprocess.PIPE, **options)

    def apply(self, *objects, flags=()):
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("apply", "--server-side", "--field-manager=tests", *flags, "-f-", input=document)

    @cached_property
    def cluster(self):
        return Cluster("sandbox", self.env["KUBECONFIG"])

    def clear(self, namespace):
        """End what runs or routes there. To delete the namespace would cost the API server several times as much."""
        for api_version, kind in _RUNS_OR_ROUTES:
            collection = self.cluster.collection(api_version, kind, namespace)
            self.cluster.request("DELETE", collection, gracePeriodSeconds=1)

    def ctr(self, *arguments):
        return self.run("ctr", "--address", self.folder / "containerd.sock", "--namespace=k8s.io", *arguments)

    def kill(self, pod, sidecar=None, signal="SIGKILL"):
        """Its first container, as a power cut would, with no time to save."""
        status = pod["status"]["initContainerStatuses"][-1] if sidecar else pod["status"]["containerStatuses"][0]
        identity = status["containerID"].removeprefix("containerd://")
        self.ctr("tasks", "kill", f"--signal={signal}", identity)

    @contextmanager
    def api_server_silent_to(self, pod):
        """Its packets vanish. An API server that was only stopped would still have its connections accepted."""
        address = pod["status"]["podIP"]
        table = "silent_" + address.replace(".", "_")
        chain = f"type filter hook prerouting priority -500; ip saddr {address} ip daddr {_API_SERVICE} drop;"
        self.run(*self.inside, "nft", "-f-", input=f"table ip {table} {{ chain inwards {{ {chain} }}; }}\n")
        try:
            yield
        finally:
            self.run(*self.inside, "nft", "delete", "table", "ip", table)

    def nats_shell(self, script, *arguments, input="", **options):
        """A script with the NATS CLI, on the platform's NATS."""
        shell = ["sh", "-ec", script, "sh", *arguments]
        return self.kubectl("-n", "platform", "exec", "-i", "box", "--", *shell, input=input, **options)

    def nats(self, *arguments, **options):
        return self.nats_shell('nats "$@"', *arguments, **options)

    def put_object(self, bucket, name, content):
        script = 'base64 -d | nats object put "$1" --name "$2" --force'
        self.nats_shell(script, bucket, name, input=base64.b64encode(content).decode())


@contextmanager
def another_sandbox():
    """One that has yet to start, as on a laptop with nothing beside the checkout."""
    with tempfile.TemporaryDirectory(prefix="worldstack-") as folder:
        sandbox = Sandbox(folder, free_ports(3), with_crds=False)
        try:
            yield sandbox
        finally:
            sandbox.control("down")
