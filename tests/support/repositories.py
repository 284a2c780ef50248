"""A copy of the example as a studio's own repository, with a registry that the node pulls from."""

import shutil
from contextlib import contextmanager

from support import ARENA
from support.disasters import BACKUPS
from support.servers import reachable_from_pods, registry_server
from worldstack import namespace_manifest

_TIERS = """
[staging]
context = "sandbox"
image = "REGISTRY/{project}/{shard}:{tag}"
debug = true
gate.resources.requests = { cpu = "10m", memory = "32Mi" }
routing = { host = "{project}.{stack}.test", port = PORT }
references = { nats = "provision", otel = "none", auth = "dev" }
pods.pull_secrets = ["registry"]
shards."*".resources.requests = { cpu = "10m", memory = "32Mi" }
provisioned.nats.resources.requests = { cpu = "10m", memory = "32Mi" }
snapshots.rate = 10
create_namespace = false

[ephemeral]
extends = "staging"
create_namespace = true
environments = { base = "staging", secrets = ["registry"] }

[local]
extends = "staging"
create_namespace = true
unset = ["pods"]
image = "worldstack.local/{project}/{shard}:{tag}"
load = ["sandbox-load", "{archive}"]

[production]
extends = "staging"
"""


class Repository:
    def __init__(self, sandbox, folder, game, registry):
        self.sandbox = sandbox
        self.game = game
        self.registry = registry
        self.root = folder / "work"
        shutil.copytree(ARENA, self.root)
        shards = '[[shards]]\nid = "game"\n[[shards]]\nid = "lobby"\n'
        (self.root / "world.toml").write_text(f'organization = "studio"\nproject = "{game}"\n{shards}')
        state = folder / "state"
        state.mkdir()
        self.login = folder / "registry/config.json"
        self.variables = {"PULUMI_BACKEND_URL": f"file://{state}", "DOCKER_CONFIG": str(self.login.parent)}
        for stack in ("staging", "production"):
            sandbox.apply(namespace_manifest(f"{game}-{stack}"))
            secret = ["docker-registry", "registry", f"--from-file=.dockerconfigjson={self.login}"]
            sandbox.kubectl("--namespace", f"{game}-{stack}", "create", "secret", *secret)

    def run(self, *command, **options):
        return self.sandbox.run(*command, cwd=self.root, env=self.variables, **options)

    def fit_to_sandbox(self):
        """What `init` leaves alone once it is there: this Python in place of a virtualenv, and the sandbox's tiers."""
        (self.root / "requirements.txt").write_text("worldstack\n")
        (self.root / "Pulumi.yaml").write_text(
            f"name: {self.game}\ndescription: worldstack\nruntime: python\nstackConfigDir: stacks\n"
        )
        (self.root / "stacks").mkdir()
        tiers = _TIERS.replace("REGISTRY", self.registry).replace("PORT", str(self.sandbox.web_port))
        (self.root / "stacks/tiers.toml").write_text(f"{tiers}{BACKUPS}\n")


@contextmanager
def studio_repository(sandbox, folder, game):
    with (
        registry_server(folder / "registry") as host,
        reachable_from_pods(sandbox, int(host.partition(":")[2]), "127.0.0.1"),
    ):
        repository = Repository(sandbox, folder, game, host)
        repository.fit_to_sandbox()
        try:
            yield repository
        finally:
            for stack in ("local", "staging", "production", "pr-7"):
                sandbox.clear(f"{game}-{stack}")
