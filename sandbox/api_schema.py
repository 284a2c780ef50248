"""Condense an API server's OpenAPI to what merging and checking a patch needs. Run it with the sandbox's KUBECONFIG."""

import json
import re
import subprocess
from collections.abc import Callable
from typing import Any

from worldstack.k8s.objects.api_types import SCHEMA_FILE

Schema = dict[str, Any]
_ANYTHING = ("Quantity", "IntOrString", "Time", "MicroTime", "RawExtension", "FieldsV1")


def condensed(read: Callable[[str], Any]) -> str:
    """`read` gives the JSON at a path of the API."""
    found: dict[str, Schema] = {}
    for path in read("/openapi/v3")["paths"]:
        if re.fullmatch(r"api/v1|apis/[\w.]+/v\d+", path) and not path.startswith("apis/apiextensions"):
            found |= read(f"/openapi/v3/{path}")["components"].get("schemas", {})
    kinds = {
        "{group}/{version}/{kind}".format(**each).lstrip("/"): name
        for name, schema in found.items()
        if name.startswith("io.k8s.api.") and "metadata" in schema.get("properties", {}) and not name.endswith("List")
        for each in schema.get("x-kubernetes-group-version-kind", [])
    }
    types: dict[str, Schema] = {}
    pending = list(kinds.values())
    # The items of a list that "retains keys" are their key and one more field.
    retaining = {
        _reference(field["items"]): field["x-kubernetes-patch-merge-key"]
        for schema in found.values()
        for field in schema.get("properties", {}).values()
        if field.get("x-kubernetes-patch-strategy") == "merge,retainKeys"
    }

    def type_of(field: Schema) -> Any:
        if "items" in field:
            return [type_of(field["items"])]
        if "additionalProperties" in field:
            return {"*": type_of(field["additionalProperties"])}
        name = _reference(field)
        if not name:
            return field.get("type", "")
        pending.append(name)
        return "" if name.rpartition(".")[2] in _ANYTHING else _short(name)

    for name in pending:
        fields = {key: each for key, each in found[name].get("properties", {}).items() if key != "status"}
        if fields and _short(name) not in types:
            list_keys = {key: _keys(each, found) for key, each in fields.items()}
            described = {
                "fields": {key: type_of(each) for key, each in fields.items()},
                "keys": {key: keys for key, keys in list_keys.items() if keys is not None},
                "one_of": _alternatives(fields, retaining.get(name)),
                "variants": _variants(name, found[name]),
                "has_unique_name": "unique" in fields.get("name", {}).get("description", ""),
            }
            types[_short(name)] = {key: value for key, value in described.items() if value}
    lines = sorted((types | {kind: _short(name) for kind, name in kinds.items()}).items())
    return "{\n" + ",\n".join(f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in lines) + "\n}\n"


def _short(name: str) -> str:
    return ".".join(name.split(".")[-3:])


def _reference(field: Schema) -> str:
    return str(field.get("allOf", [field])[0].get("$ref", "").rpartition("/")[2])


def _keys(field: Schema, found: dict[str, Schema]) -> dict[str, Any] | None:
    """What tells a list's items apart, with the defaults. Empty for a set, and None for a list that is replaced."""
    if "merge" not in field.get("x-kubernetes-patch-strategy", "") and field.get("x-kubernetes-list-type") != "map":
        return None
    keys = field.get("x-kubernetes-list-map-keys") or filter(None, [field.get("x-kubernetes-patch-merge-key")])
    return {key: found[_reference(field["items"])]["properties"][key].get("default") or None for key in keys}


def _alternatives(fields: dict[str, Schema], key: str | None) -> list[str]:
    """Few are marked as such. The schema tells of the rest by their types, or in their descriptions."""
    if key:
        return [name for name in fields if name != key]
    for name, field in fields.items():
        sentence = re.search(r"[^.]*(mutually exclusive|Cannot be used if)[^.]*", field.get("description", ""))
        if not sentence:
            continue
        words = re.findall(r"\w+", sentence[0].lower())
        named = [each for each in fields if each == name or each.lower() in words]
        if len(named) > 1:
            return named
    if all(re.search("(Field|Key)Selector$", _reference(field)) for field in fields.values()):
        return list(fields)
    actions = [name for name, field in fields.items() if _reference(field).endswith("Action")]
    return actions if len(actions) > 1 else []


def _variants(name: str, schema: Schema) -> dict[str, list[str]]:
    """The fields that are there only while another has a certain value."""
    for union in schema.get("x-kubernetes-unions", []):
        return {field: [union["discriminator"], value] for field, value in union["fields-to-discriminateBy"].items()}
    fields = schema["properties"] if name.endswith("Strategy") and "type" in schema["properties"] else {}
    return {field: ["type", field[0].upper() + field[1:]] for field in fields if field != "type"}


if __name__ == "__main__":
    SCHEMA_FILE.write_text(
        condensed(lambda path: json.loads(subprocess.check_output(["kubectl", "get", "--raw", path])))
    )
