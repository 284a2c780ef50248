"""Games and their stacks, used as a person would use them."""

import base64
import json
import os
import subprocess
from contextlib import ExitStack

from support.players import Player
from support.projects import ScratchProject
from worldstack import urls
from worldstack.cluster.api.client import Cluster
from worldstack.cluster.rollout.readiness import WORKLOAD_KINDS, await_workloads
from worldstack.k8s.objects.common import secret_manifest

NEVER_SCHEDULED = {"node_selector": {"nowhere": "true"}}
"""Settings for pods that count as running, and cost nothing."""

_BASE_TIER = """
[base]
extends = "local"
unset = ["environments", "backups"]
image = "worldstack.local/test/{shard}:{tag}"
routing = { host = "{project}.{stack}.test", port = PORT }
references = { nats = "nats://nats.platform:4222", db = "none", otel = "none" }
snapshots = { rate = 10, checkpoints.schedule = "0 0 29 2 *" } # The tests run the CronJob themselves.
"""
_PULUMI_VERBS = ("preview", "up", "start", "destroy", "rollback")


class Game(ExitStack):
    """A game of one shard, in a project of its own. Its tier `base` uses the platform, and the defaults for the rest.

    Closing it ends all that its stacks run.
    """

    def __init__(self, sandbox, folder, name, secrets_provider="passphrase"):
        super().__init__()
        self.sandbox = sandbox
        self.name = name
        self.secrets_provider = secrets_provider
        self.stacks = []
        self.project = ScratchProject(folder)
        self.project.write("world.toml", f'organization = "studio"\nproject = "{name}"\n[[shards]]\nid = "game"\n')
        self.project.replace("Pulumi.yaml", "name: worldstack", f"name: {name}")
        # So that release 0.2.0 can read the tiers too. None of these stacks is on the tier that has it.
        self.project.replace("stacks/tiers.toml", 'shards."*".sleep_after = "15m"\n', "")
        self.project.add_tiers(_BASE_TIER.replace("PORT", str(sandbox.web_port)))

    def new_stack(self, name="test", tier="", **config):
        """`tier` is TOML to lay over the tier `base`.

        It has no rehearsal unless it asks for one. That saves a pod, and lets a bad release reach its handover.
        """
        self.project.add_tiers(f'[{name}-tier]\nextends = "base"\n{tier}')
        stack = Stack(self.sandbox, self.project, self.name, name, self.secrets_provider)
        stack.change(**{"tier": f"{name}-tier", "tag": "v1", "rehearsal": False} | config)
        self.stacks.append(stack)
        self.callback(self.sandbox.clear, stack.namespace)
        return stack


class Stack:
    def __init__(self, sandbox, project, game, name, secrets_provider="passphrase"):
        self.sandbox = sandbox
        self.project = project
        self.game = game
        self.name = name
        self.secrets_provider = secrets_provider
        self.namespace = f"{game}-{name}"
        self.shard = f"deployment/{game}-game-shard"
        self.base = {}
        state = project.root / "state"
        state.mkdir(exist_ok=True)
        # Without `.attrs` files, which plain `pulumi` finds empty now and then beside a live or a killed run.
        self.env = {"PULUMI_BACKEND_URL": f"file://{state}?metadata=skip"}
        self.is_in_backend = False

    def init(self):
        """Many tests never run Pulumi, so this waits for the first command that does."""
        if not self.is_in_backend:
            self.is_in_backend = True
            self.run("pulumi", "stack", "init", self.name, f"--secrets-provider={self.secrets_provider}")

    def configure(self, **changes):
        """Write the config that the stack was made with, and these changes. The next call forgets them."""
        self.project.configure(self.name, **(self.base | changes))

    def change(self, **changes):
        """Change the config for good."""
        self.base |= changes
        self.configure()

    def set_secret(self, key, value):
        self.pulumi("config", "set", "--secret", "--path", f"worldstack:secrets.{key}", value)

    def run(self, *command, env=None, **options):
        return self.sandbox.run(*command, **self._place_for(command, env), **options)

    def in_background(self, *command, **options):
        return self.sandbox.in_background(*command, **self._place_for(command), **options)

    def kill_midway(self, *command, at):
        self.sandbox.kill_midway(*command, at=at, **self._place_for(command))

    def _place_for(self, command, env=None):
        if command[0] == "pulumi" or (command[0] == "worldstack" and command[1] in _PULUMI_VERBS):
            self.init()
        return {"cwd": self.project.root, "env": self.env | (env or {})}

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
        # A new client, since a wait fails on any loss of play after its client was opened.
        cluster = Cluster("sandbox", self.sandbox.env["KUBECONFIG"])
        for manifest in (*objects[:1], *secrets, *objects[1:]):
            cluster.apply(manifest, "worldstack")
        if wait:
            await_workloads(cluster, [each for each in objects if each["kind"] in WORKLOAD_KINDS])
        return urls(plan.world, plan.game)

    def outputs(self):
        return json.loads(self.pulumi("stack", "output", "--json", "--show-secrets"))

    def state(self):
        return json.loads(self.pulumi("stack", "export"))["deployment"]

    def worldstack(self, command, *arguments, **options):
        return self.run("worldstack", *command.split(), self.name, *arguments, **options)

    def report(self, command, *arguments, **options):
        """What a command prints as JSON."""
        return json.loads(self.worldstack(command, *arguments, "--format=json", stderr=subprocess.PIPE, **options))

    def back_up(self, *flags, **options):
        """Returns the backup's ID, or with --to its place."""
        return self.worldstack("snapshot backup", *flags, stderr=subprocess.PIPE, **options).strip()

    def player(self, instance="game"):
        url = f"http://{self.game}.{self.name}.test:{self.sandbox.web_port}/{self.game}/{instance}"
        return Player(url, self.game, instance)

    def save_snapshot(self, content):
        self.sandbox.put_object(f"studio_{self.game}_game_snapshot", "snapshot", content)

    def psql(self, query, pod=None):
        """In the provisioned database, unless another pod is named."""
        return self.kubectl(
            "exec", pod or f"{self.game}-db-0", "--", "psql", "-U", "postgres", self.game, "-Atc", query
        )

    def secret(self, name, key):
        return base64.b64decode(self.get("secret", name)["data"][key]).decode()

    def kubectl(self, *arguments, **options):
        return self.sandbox.kubectl("--namespace", self.namespace, *arguments, **options)

    def get(self, *what):
        found = json.loads(self.kubectl("get", *what, "--output=json", "--show-managed-fields"))
        return found.get("items", found)

    def living_pods(self, selector=None):
        found = self.sandbox.cluster.find("v1", "Pod", self.namespace, selector)
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def pods(self):
        """By the instance, service or helper that each runs. Of the two pods of a rollout, it has only one."""
        pods = {}
        for pod in self.living_pods():
            labels = pod["metadata"].get("labels", {})
            for kind in ("instance", "service", "helper"):
                if f"worldstack.dev/{kind}" in labels:
                    pods[labels[f"worldstack.dev/{kind}"]] = pod
        return pods

    def pod_uids(self):
        return {name: pod["metadata"]["uid"] for name, pod in self.pods().items()}

    def uids_of(self, instance="game"):
        """Of all the pods of one instance."""
        return {pod["metadata"]["uid"] for pod in self.living_pods(f"worldstack.dev/instance={instance}")}

    def logs(self, container):
        """Of that container in each pod that the first node has for the stack. Reading the files costs least."""
        files = self.sandbox.folder.glob(f"varlog/pods/{self.namespace}_*/{container}/*.log")
        return "".join(path.read_text() for path in files)

    def last_words(self):
        """For a test that has failed: the pods, what happened to them, and the end of each container's log."""
        logs = sorted(self.sandbox.folder.glob(f"varlog/pods/{self.namespace}_*/*/*.log"))
        options = {"capture_output": True, "text": True, "env": self.sandbox.env}
        listed = subprocess.run(["kubectl", "--namespace", self.namespace, "get", "pods,events"], **options)
        tails = subprocess.run(["tail", "--lines=20", os.devnull, *logs], **options)
        return listed.stdout + tails.stdout
