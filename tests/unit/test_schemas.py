import json
from pathlib import Path

import pytest
import tomli
import yaml
from jsonschema import Draft202012Validator

from support import ARENA, ROOT
from support.docs import examples
from worldstack.inputs.schemas import schemas

SCHEMAS = {name: Draft202012Validator(json.loads(text)) for name, text in schemas().items()}


def faults(schema, text):
    document = yaml.safe_load(text) if schema == "stack.json" else tomli.loads(text)
    return [error.json_path for error in SCHEMAS[schema].iter_errors(document)]


def test_our_own_files_and_the_docs_examples_fit():
    files = {
        "world.json": [(ARENA / "world.toml").read_text()],
        "tiers.json": [(ROOT / "stacks/tiers.toml").read_text(), *examples("toml")],
        "stack.json": [*map(Path.read_text, ROOT.glob("stacks/*.yaml")), *examples("yaml", "worldstack:stack")],
    }
    for schema, texts in files.items():
        Draft202012Validator.check_schema(SCHEMAS[schema].schema)
        assert [fault for text in texts for fault in faults(schema, text)] == []


@pytest.mark.parametrize(
    ("schema", "text", "found"),
    [
        ("world.json", 'organization = "a"\nproject = "b"\n[[shards]]\nid = "c"\npool-size = 2', ["$.shards[0]"]),
        ("tiers.json", '[a]\nextends = "b"\nprotected = "yes"', ["$.a.protected"]),
        ("stack.json", "config: {'worldstack:stack': {tier: a, tag: 1.10}}", ["$.config['worldstack:stack'].tag"]),
        ("stack.json", "config: {'worldstack:stack': {tier: a, team: play}, 'aws:region': b}", []),
    ],
)
def test_a_mistake_is_marked_and_a_foreign_key_is_not(schema, text, found):
    assert faults(schema, text) == found


def test_keys_are_described():
    assert SCHEMAS["tiers.json"].schema["additionalProperties"]["properties"]["context"]["description"]
