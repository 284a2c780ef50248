"""Deploying many instances. No pod is started."""

import json
import os
from functools import partial
from pathlib import Path

from measuring import Cost, compare, cost, pools, row, with_helm

from support import RELEASE_0_2_0
from support.releases import as_released, without_later_keys
from support.sandbox import Sandbox
from support.stacks import Game, Stack

_SIZES = tuple(map(int, os.environ.get("SIZES", "10 100").split()))
_UP = ("pulumi", "up", "--stack=bench", "--yes", "--skip-preview", "--non-interactive")
_PREVIEW = ("pulumi", "preview", "--stack=bench", "--expect-no-changes", "--non-interactive")
_BARE = """
import json
import pulumi
import pulumi_kubernetes as k8s

after = []
for each in json.load(open("objects.json")):
    api_version, kind = each.pop("apiVersion"), each.pop("kind")
    name, opts = each["metadata"]["name"], pulumi.ResourceOptions(depends_on=after)
    if kind == "Middleware":
        k8s.apiextensions.CustomResource(name, api_version, kind, opts=opts, **each)
        continue
    if "binaryData" in each:
        each["binary_data"] = each.pop("binaryData")
    group = api_version.partition("/")[0].partition(".")[0] if "/" in api_version else "core"
    made = getattr(getattr(k8s, group).v1, kind)(name, opts=opts, **each)
    after = [made] if kind == "Namespace" else after
"""


def scale(sandbox: Sandbox, folder: Path) -> None:
    """Against release 0.2.0, which goes first, on the fresher cluster."""
    released = as_released(sandbox, RELEASE_0_2_0, folder)
    for size, measure in ((300, _first_up), (1000, _one_change)):
        costs = []
        for game, variables in (("old", released), ("ours", {})):
            stack = _stack(sandbox, folder, f"{game}{size}", size)
            without_later_keys(stack.project)
            stack.env |= variables
            stack.init()
            costs.append(measure(stack))
            sandbox.kubectl("delete", "namespace", stack.namespace)
        old, ours = costs
        for work in ours:
            row(f"{work}, {size:,}", ours[work], old[work])
    row("`helm install`, 300", with_helm(sandbox, 300, "install", "--create-namespace", "--namespace=helm"))
    sandbox.kubectl("delete", "namespace", "helm")


def _first_up(stack: Stack) -> dict[str, Cost]:
    return {"first `up`": cost(stack.sandbox, stack.project.root, "worldstack", "up", "bench", "--yes", **stack.env)}


def _one_change(stack: Stack) -> dict[str, Cost]:
    run = partial(cost, stack.sandbox, stack.project.root, **stack.env)
    costs = _first_up(stack)
    stack.configure(instances={"zone0": {"env": {"MOTD": "hello"}}})
    costs["`worldstack preview` of one change"] = run("worldstack", "preview", "bench")
    costs["`pulumi preview` of it"] = run("pulumi", "preview", "--stack=bench", "--non-interactive")
    costs["`worldstack up` of it"] = run("worldstack", "up", "bench", "--yes")
    return costs


def deliver(sandbox: Sandbox, folder: Path) -> None:
    """Against a bare Pulumi program with the same objects."""
    for size in _SIZES:
        _at_size(sandbox, folder, size)


def _at_size(sandbox: Sandbox, folder: Path, size: int) -> None:
    own, other = (_stack(sandbox, folder, f"{name}{size}", size) for name in ("ours", "bare"))
    other.project.write("objects.json", json.dumps(other.project.plan("bench").objects))
    other.project.write("__main__.py", _BARE)
    own.init()
    other.init()
    ours, bare = (partial(cost, sandbox, each.project.root, **each.env) for each in (own, other))

    # The baseline goes first, on the emptier cluster.
    first = bare(*_UP)
    row(f"first `worldstack up`, {size:,}", ours("worldstack", "up", "bench", "--yes"), first)
    compare(f"`pulumi preview`, {size:,}", partial(ours, *_PREVIEW), partial(bare, *_PREVIEW))
    compare(f"`pulumi up`, no change, {size:,}", partial(ours, *_UP), partial(bare, *_UP))
    own.project.write("objects.yaml", own.worldstack("render"))
    kubectl = ("kubectl", "diff", "--server-side", "--field-manager=worldstack", "--filename=objects.yaml")
    compare(f"`diff`, {size:,}", partial(ours, "worldstack", "diff", "bench"), partial(ours, *kubectl), runs=1)
    row(f"`worldstack preview`, {size:,}", ours("worldstack", "preview", "bench"))
    own.configure(tag="v2")
    row(f"`worldstack up`, new image, {size:,}", ours("worldstack", "up", "bench", "--yes"))
    row(f"`worldstack destroy`, {size:,}", ours("worldstack", "destroy", "bench", "--yes"))
    sandbox.kubectl("delete", "namespace", other.namespace)


def _stack(sandbox: Sandbox, folder: Path, game: str, size: int) -> Stack:
    tier = 'gate = false\ndebug = false\nrouting.ingress_class = "unserved"'
    stack = Game(sandbox, folder / game, game).new_stack("bench", tier=tier)
    stack.project.write("world.toml", f'organization = "studio"\nproject = "{game}"\n{pools(size)}')
    stack.change(stopped=[each.id for each in stack.project.plan("bench").world.instances])
    return stack
