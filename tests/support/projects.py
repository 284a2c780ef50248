"""Pulumi projects in scratch folders."""

import shutil

from support import ARENA, ROOT
from worldstack.files import read_yaml
from worldstack.inputs.project import Project
from worldstack.inputs.sources import load_sources
from worldstack.planning.plan import plan
from worldstack.yaml_text import to_yaml

ONE_SHARD = 'organization = "studio"\nproject = "{project}"\n[[shards]]\nid = "game"\n'


class ScratchProject:
    """This repository's project and tiers, with arena's world.toml and no stacks."""

    def __init__(self, root):
        self.root = root
        (root / "stacks").mkdir(parents=True)
        for name in ("Pulumi.yaml", "__main__.py", "stacks/tiers.toml"):
            shutil.copy(ROOT / name, root / name)
        shutil.copy(ARENA / "world.toml", root)

    def write(self, name, text):
        (self.root / name).write_text(text)

    def replace(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def append(self, name, text):
        with (self.root / name).open("a") as file:
            file.write(f"\n{text}\n")

    def add_tiers(self, text):
        self.append("stacks/tiers.toml", text)

    def configure(self, stack, **config):
        """Replace the stack's config, and keep its secrets."""
        path = self.root / f"stacks/Pulumi.{stack}.yaml"
        document = read_yaml(path) if path.exists() else {}
        document["config"] = document.get("config", {}) | {"worldstack:stack": config}
        path.write_text(to_yaml([document]))

    def plan(self, stack="test", **config):
        if config:
            self.configure(stack, **config)
        return plan(load_sources(Project.find(self.root), stack))
