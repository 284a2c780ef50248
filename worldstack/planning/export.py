"""A stack as a folder of plain manifests, for Argo CD and its like."""

from pathlib import Path

from worldstack.errors import WorldstackError
from worldstack.field_paths import leaves, without
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.k8s.objects.secrets import secrets_needed
from worldstack.placeholders import has_placeholder
from worldstack.planning.plan import Plan
from worldstack.yaml_text import to_yaml

_INDEX = "README.md"


def export_folder(plan: Plan, folder: Path) -> tuple[int, list[str]]:
    """Write the files, and remove those of objects that have gone. Returns their number, and the Secrets to supply.

    Only files that begin with this stack's mark are ever replaced or removed.
    """
    mark = f"# Written by `worldstack render {plan.sources.name} --out`. Changes here will be lost.\n"
    files = {}
    for manifest in plan.objects:
        holds_secrets = manifest["kind"] == "Secret" and "data" in manifest
        if not holds_secrets:
            files[_file_name(manifest)] = mark + to_yaml([_without_revisions(manifest)])
    count = len(files)
    secrets = _secrets_to_supply(plan)
    listing = "".join(f"- {line}\n" for line in secrets) or "None.\n"
    files[_INDEX] = f"{mark}\nSecrets to supply in namespace `{plan.namespace}`:\n\n{listing}"

    folder.mkdir(parents=True, exist_ok=True)
    existing = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    ours = {name for name, content in existing.items() if content.startswith(mark.rstrip().encode())}
    others = existing.keys() - ours
    if foreign := sorted(files.keys() & others):
        raise WorldstackError(
            f"{folder / foreign[0]}: was not written for this stack, and would be replaced. Use another folder."
        )
    for name, text in files.items():
        if existing.get(name) != text.encode():
            (folder / name).write_bytes(text.encode())
    for name in ours - files.keys():
        (folder / name).unlink()
    return count, secrets


def _file_name(manifest: Manifest) -> str:
    kind = key_of(manifest).partition("/")[0].lower()
    name = manifest["metadata"]["name"].replace("/", "_")
    return f"{kind}.{name}.yaml"


def _without_revisions(manifest: Manifest) -> Manifest:
    """Without the annotations that restart a pod when Pulumi changes a Secret, since Pulumi will not be there."""
    pending = [f"**.annotations[{path[-1]}]" for path, value in leaves(manifest) if has_placeholder(value)]
    return without(manifest, pending) if pending else manifest


def _secrets_to_supply(plan: Plan) -> list[str]:
    examples = {}
    for helper in (plan.helpers.nats, plan.helpers.db):
        if helper:
            examples[helper.name] = helper.secret_values("PASSWORD")

    lines = []
    for name, key in secrets_needed(plan.objects):
        line = f"`{name}`"
        if key:
            line += f", key `{key}`"
        if key != "password" and key in examples.get(name, {}):
            line += f", as `{examples[name][key]}`"
        lines.append(line)
    return lines
