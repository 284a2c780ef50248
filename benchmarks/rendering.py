"""`worldstack render`, against Helm on a chart of the same objects."""

import re
from functools import partial
from pathlib import Path

import yaml
from measuring import SIZES, Cost, compare, cost, pools

from support.objects import by_key
from support.projects import ScratchProject
from support.sandbox import Sandbox

_SHARED = '{{ if eq .Values.shard "zone0" }}{{ .Files.Get "shared.txt" }}{{ end }}'
_EACH_INSTANCE = """\
{{- range $number := untilStep 1 (add1 .Values.pool | int) 1 }}
{{- $instance := ternary $.Values.shard (printf "%s-%d" $.Values.shard $number) (eq $number 1) }}
---
"""


def render(sandbox: Sandbox, folder: Path) -> None:
    for size in SIZES:
        project = ScratchProject(folder / str(size))
        project.write("world.toml", f'organization = "studio"\nproject = "bench"\n{pools(size)}')
        project.configure("bench", tier="staging", tag="1")
        ours = sandbox.run("worldstack", "render", "bench", cwd=project.root)
        _write_chart(project.root / "chart", ours)
        releases = [
            ["helm", "template", "chart", f"--set=shard=zone{number},pool={min(size, 100)}"]
            for number in range(max(1, size // 100))
        ]
        theirs = "".join(sandbox.run(*each, cwd=project.root, stderr=-1) for each in releases)
        assert _objects(theirs) == _objects(ours)
        compare(
            f"`render`, {size:,} instances",
            partial(cost, sandbox, project.root, "worldstack", "render", "bench"),
            partial(_in_turn, sandbox, project.root, releases),
            runs=5,
        )


def _write_chart(chart: Path, rendered: str) -> None:
    """One instance's objects become the template. What the shards share goes with the first release."""
    documents = rendered.split("---\n")
    instance = "---\n".join(each for each in documents if "\n  name: bench-zone0-2-shard\n" in each)
    shared = "---\n".join(each for each in documents if not re.search(r"\n  name: \S+-shard\n", each))
    template = instance.replace("zone0-2", "{{ $instance }}").replace("zone0", "{{ $.Values.shard }}")
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("apiVersion: v2\nname: bench\nversion: 1.0.0\n")
    (chart / "shared.txt").write_text(shared)
    (chart / "templates/instances.yaml").write_text(_EACH_INSTANCE + template + "{{- end }}\n")
    (chart / "templates/shared.yaml").write_text(_SHARED)


def _objects(text: str) -> dict[str, object]:
    return by_key(filter(None, yaml.load_all(text, yaml.CSafeLoader)))


def _in_turn(sandbox: Sandbox, folder: Path, commands: list[list[str]]) -> Cost:
    costs = [cost(sandbox, folder, *each) for each in commands]
    return Cost(sum(each.seconds for each in costs), max(each.megabytes for each in costs))
