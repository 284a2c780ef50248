"""JSON Schemas of the files that people write, so that editors complete and check them."""

import ast
import inspect
import json
import textwrap
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from worldstack.inputs.references import Reference
from worldstack.inputs.stack import STACK_KEY, StackConfig
from worldstack.inputs.tiers import Tier
from worldstack.options.routing import Cors
from worldstack.options.snapshots import Snapshots
from worldstack.options.values import SecretRef
from worldstack.validation import Model, Switchable
from worldstack.world import World


class _Generator(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        model, table = schema["cls"], super().model_schema(schema)
        for name, text in field_docs(model).items():
            table["properties"][name]["description"] = text
        if model is StackConfig:
            del table["additionalProperties"]  # Other tools' keys.
        if model is Tier:
            del table["required"]  # They may come from the tier that it extends.
        if issubclass(model, Switchable):
            return {"anyOf": [{"type": "boolean"}, table]}
        if model is Cors:
            return {"anyOf": [table["properties"]["origins"], table]}
        if model is SecretRef:
            return {"anyOf": [table, _table(secret=table) | {"required": ["secret"], "additionalProperties": False}]}
        if issubclass(model, Reference | Snapshots):
            return {"anyOf": [{"type": "string"}, table]}
        return table

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schemas() -> dict[str, str]:
    """By file name."""
    world, tier, stack = (each.model_json_schema(schema_generator=_Generator) for each in (World, Tier, StackConfig))
    documents = {
        "world.json": world,
        "tiers.json": {"$defs": tier.pop("$defs"), "type": "object", "additionalProperties": tier},
        "stack.json": {"$defs": stack.pop("$defs"), **_table(config=_table(**{STACK_KEY: stack}))},
    }
    dialect = {"$schema": _Generator.schema_dialect}
    return {name: json.dumps(dialect | document, indent=1) + "\n" for name, document in documents.items()}


def field_docs(model: type[Model]) -> dict[str, str]:
    """The docstring under each field. Pydantic can gather them too, but would do so at every start."""
    docs = {}
    for base in reversed([each for each in model.__mro__ if issubclass(each, Model)]):
        definition = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
        assert isinstance(definition, ast.ClassDef)
        for field, text in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                docs[ast.unparse(field.target)] = " ".join(ast.literal_eval(text.value).split())
    return docs


def _table(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties}
