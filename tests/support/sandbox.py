"""The tests' own sandbox, and stacks on it. It shares nothing with `./dev up` but the toolchain."""

import base64
import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from signal import SIGCONT, SIGSTOP

from support import ROOT, SHARED
from support.projects import ScratchProject
from worldstack import urls
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.api.waiting import polling
from worldstack.cluster.rollout.readiness import WORKLOAD_KINDS, await_workloads
from worldstack.k8s.objects.common import secret_manifest

PATIENCE = 120
UNFORKED = {"TEST_FORK_SERVER": ""}
"""For a command that gets signals, or is another worldstack than this checkout's."""

_RESERVATIONS = ExitStack()
_PULUMI_VERBS = [(verb,) for verb in ("preview", "up", "start", "destroy", "rollback")]


def free_ports(count):
    """Each stays bound, so the kernel gives it to no other test or connection. A server can still listen on it."""
    ports = []
    for _ in range(count):
        reservation = _RESERVATIONS.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        ports.append(reservation.getsockname()[1])
    return ports


def eventually(check, interval=None):
    """The first true result of `check`, which may raise AssertionError or OSError until then."""
    for _ in (time.sleep(interval) for _ in range(int(PATIENCE / interval))) if interval else polling(PATIENCE):
        try:
            result = check()
            assert result, f"never true: {check}"
            return result
        except (AssertionError, OSError) as error:
            failure = error
    raise failure


class Sandbox:
    def __init__(self, folder, ports, with_crds=True, timeout=900):
        self.folder, (_, self.web_port, self.tls_port), self.timeout = Path(folder), ports, timeout
        self.has_crds = with_crds and (SHARED / "crds").is_dir()
        left_out = ("PULUMI_", "PYTHONDONTWRITEBYTECODE")  # An installed package has its bytecode.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(left_out)}
        self.env = inherited | {
            **dict(zip(("API_PORT", "WEB_PORT", "TLS_PORT"), map(str, ports), strict=True)),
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
        done = subprocess.run(
            list(map(str, command)),
            env=self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=options.pop("stderr", subprocess.STDOUT),
            text=True,
            timeout=self.timeout,
            **options,
        )
        is_expected = done.returncode != 0 if status is None else done.returncode == status
        assert is_expected, done.stdout + (done.stderr or "")
        assert "Traceback (most recent call last)" not in done.stdout, done.stdout
        return done.stdout

    def control(self, verb):
        self.run(ROOT / "sandbox/cluster.sh", verb, self.folder)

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
        for kind in ("apps/v1/Deployment", "apps/v1/StatefulSet", "networking.k8s.io/v1/Ingress", "v1/Service"):
            self.cluster.request("DELETE", self.cluster.collection(*kind.rsplit("/", 1), namespace))

    def ctr(self, *arguments):
        return self.run("ctr", "--address", self.folder / "containerd.sock", "--namespace=k8s.io", *arguments)

    def kill(self, pod, sidecar=None, signal="SIGKILL"):
        """Its first container, as a power cut would, with no time to save."""
        status = pod["status"]["initContainerStatuses"][-1] if sidecar else pod["status"]["containerStatuses"][0]
        identity = status["containerID"].removeprefix("containerd://")
        self.ctr("tasks", "kill", f"--signal={signal}", identity)

    @contextmanager
    def stopped(self, program):
        """One of the node's own programs, such as kube-apiserver."""
        process = (self.folder / "supervisor.pid").read_text().strip()
        for name in ("unshare", "bash|node.sh", program):
            (process,) = self.run("pgrep", "--parent", process, "--exact", name).split()
        os.kill(int(process), SIGSTOP)
        try:
            yield
        finally:
            os.kill(int(process), SIGCONT)

    def nats_shell(self, script, *arguments, **options):
        """A script with the NATS CLI, on the platform's NATS."""
        return self.kubectl(
            "-n",
            "platform",
            "exec",
            "-i",
            "box",
            "--",
            "sh",
            "-ec",
            script,
            "sh",
            *arguments,
            **{"input": ""} | options,
        )

    def nats(self, *arguments, **options):
        return self.nats_shell('nats "$@"', *arguments, **options)

    def put_object(self, bucket, name, content):
        script = 'base64 -d | nats object put "$1" --name "$2" --force'
        self.nats_shell(script, bucket, name, input=base64.b64encode(content).decode())

    def kill_midway(self, *command, at, env=None, **options):
        """Kill a command and its children as soon as it prints `at`."""
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
        with subprocess.Popen(command, env=self.env | UNFORKED | (env or {}), **options) as process:
            assert any(at in line for line in process.stdout)
            self.run("pkill", "-KILL", "--session", process.pid)  # Pulumi's plugins have process groups of their own.


class Stack:
    """One stack of a scratch project, used as a person would use it."""

    def __init__(self, sandbox, project: ScratchProject, name, namespace, secrets="passphrase", **config):
        self.sandbox, self.project, self.name, self.namespace, self.base = sandbox, project, name, namespace, config
        (state := project.root / "state").mkdir(exist_ok=True)
        self.env = {"PULUMI_BACKEND_URL": f"file://{state}"}
        self.configure()
        self.secrets_provider, self._is_in_backend = secrets, False

    def init(self):
        """Many tests never run Pulumi, so this waits for the first command that does."""
        if not self._is_in_backend:
            self._is_in_backend = True
            self.run("pulumi", "stack", "init", self.name, f"--secrets-provider={self.secrets_provider}")

    def configure(self, **changes):
        self.project.configure(self.name, **(self.base | changes))

    def run(self, *command, env=None, **options):
        if command[0] == "pulumi" or command[1:2] in _PULUMI_VERBS:
            self.init()
        return self.sandbox.run(*command, cwd=self.project.root, env=self.env | (env or {}), **options)

    def kill_midway(self, *command, at):
        if command[0] == "pulumi" or command[1:2] in _PULUMI_VERBS:
            self.init()
        self.sandbox.kill_midway(*command, at=at, cwd=self.project.root, env=self.env)

    def pulumi(self, *arguments, **options):
        return self.run("pulumi", *arguments, "--stack", self.name, "--non-interactive", **options)

    def up(self, *flags, **options):
        return self.pulumi("up", "--yes", "--skip-preview", *flags, **options)

    def apply(self, wait=True):
        """Deploy what `render` prints, as Argo CD would, for tests that are not about Pulumi. Returns the URLs."""
        plan = self.project.plan(self.name)
        secrets = [
            secret_manifest(helper.name, self.namespace, helper.secret_values("sesame"))
            for helper in (plan.helpers.nats, plan.helpers.db)
            if helper
        ]
        objects = [each for each in plan.objects if each["kind"] != "Secret"]
        for manifest in (*objects[:1], *secrets, *objects[1:]):
            self.sandbox.cluster.apply(manifest, "worldstack")
        if wait:
            list(await_workloads(self.sandbox.cluster, [each for each in objects if each["kind"] in WORKLOAD_KINDS]))
        return urls(plan.world, plan.game)

    def outputs(self):
        return json.loads(self.pulumi("stack", "output", "--json", "--show-secrets"))

    def worldstack(self, command, *arguments, **options):
        return self.run("worldstack", *command.split(), self.name, *arguments, **options)

    def kubectl(self, *arguments, **options):
        return self.sandbox.kubectl("--namespace", self.namespace, *arguments, **options)

    def get(self, *what):
        found = json.loads(self.kubectl("get", *what, "--output=json", "--show-managed-fields"))
        return found.get("items", found)

    def pods(self):
        """By the instance, service or helper that each runs."""
        found = self.sandbox.cluster.find("v1", "Pod", self.namespace)
        living = [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]
        kinds = ("instance", "service", "helper")
        return {
            name: pod
            for pod in living
            for kind in kinds
            if (name := pod["metadata"].get("labels", {}).get(f"worldstack.dev/{kind}"))
        }

    def last_words(self):
        """For a test that has failed: the pods, what happened to them, and the end of each container's log."""
        logs = sorted(self.sandbox.folder.glob(f"varlog/pods/{self.namespace}_*/*/*.log"))
        tails = subprocess.run(["tail", "--lines=20", os.devnull, *logs], capture_output=True, text=True)
        return self.kubectl("get", "pods,events") + tails.stdout

    def pod_uids(self):
        return {name: pod["metadata"]["uid"] for name, pod in self.pods().items()}

    def owners(self, key, *path):
        """The managers of one field, given as managedFields spells it."""

        def holds(fields):
            for step in path:
                fields = fields.get(step) if fields is not None else None
            return fields is not None

        return {entry["manager"] for entry in self.get(key)["metadata"]["managedFields"] if holds(entry["fieldsV1"])}
