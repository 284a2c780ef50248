"""Learning a release's components from its engine, and keeping what was learnt."""

import base64
import io
import struct

import pytest
from google.protobuf import descriptor_pb2, text_format

from support.memory_store import MemoryStore
from support.snapshots import described
from worldstack.keeper.formats.description import Field
from worldstack.keeper.formats.last_words import last_words
from worldstack.keeper.rehearsal.introspection import messages_by_component
from worldstack.keeper.rehearsal.numbering import read_numbers
from worldstack.keeper.store.descriptions import Descriptions, Entry, description_of

SCHEMA = {
    "properties": {
        "Born": {"type": "string", "format": "date-time"},
        "Blob": {"type": "string", "contentEncoding": "base64"},
        "Items": {"type": "array", "items": {"$ref": "#/$defs/Item"}},
        "Name": {"type": "string"},
        "Scores": {"type": "object", "additionalProperties": {"type": "integer"}},
    },
    "required": ["Name", "Items", "Scores", "Born", "Blob"],
    "$defs": {"Item": {"type": "object", "properties": {"Weight": {"type": "number"}}, "required": ["Weight"]}},
}
DESCRIPTORS = """
file {
  package: "game"
  message_type {
    name: "Hero"
    field { name: "Name" number: 1 type: TYPE_STRING }
    field { name: "Items" number: 2 type: TYPE_MESSAGE label: LABEL_REPEATED type_name: ".game.Item" }
    field { name: "Scores" number: 3 type: TYPE_MESSAGE label: LABEL_REPEATED type_name: ".game.Hero.ScoresEntry" }
    field { name: "Born" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
    field { name: "Blob" number: 5 type: TYPE_BYTES }
    nested_type {
      name: "ScoresEntry"
      field { name: "key" number: 1 type: TYPE_STRING }
      field { name: "value" number: 2 type: TYPE_UINT32 }
      options { map_entry: true }
    }
  }
  message_type { name: "Item" field { name: "Weight" number: 1 type: TYPE_DOUBLE } }
}
"""


def hero(item):
    own = [Field("Name", 1, "text"), Field("Items", 2, "list of struct", item), Field("Scores", 3, "map of integer")]
    return {"": [*own, Field("Born", 4, "time"), Field("Blob", 5, "bytes")], item: [Field("Weight", 1, "float")]}


def test_a_json_schema_and_descriptors_give_the_same_fields():
    descriptors = text_format.Parse(DESCRIPTORS, descriptor_pb2.FileDescriptorSet()).SerializeToString()
    later = {
        "components": [{"name": "hero", "protoMessageName": "game.Hero"}],
        "protoDescriptorSet": base64.b64encode(descriptors),
    }
    assert messages_by_component({"components": [{"name": "hero", "schema": SCHEMA}]}) == {"hero": hero("Item")}
    assert messages_by_component(later) == {"hero": hero(".game.Item")}


def test_a_field_that_is_not_required_leaves_the_order_unknown():
    reply = {"components": [{"name": "hero", "schema": SCHEMA | {"required": ["Name", "Born"]}}]}
    assert {each.number for each in messages_by_component(reply)["hero"][""]} == {0}


class Memory:
    """Go maps from text to a number. Each is a list of groups, and each group a dict."""

    def __init__(self, *maps):
        self._texts = {}
        self._heap = b"".join(b"".join(map(self._group, groups)) + bytes(64) for groups in maps)

    def heap(self):
        yield bytes(4096)
        yield self._heap

    def read(self, address, size):
        return self._texts[address][:size]

    def _group(self, entries):
        slots = b""
        for name, number in entries.items():
            address = 0x10000 + 100 * len(self._texts)
            self._texts[address] = name.encode()
            slots += struct.pack("<QQQ", address, len(name), number)
        return (b"\x15" * len(entries)).ljust(8, b"\x80") + slots.ljust(192, b"\0")


NUMBERS = {"tag": 1, "position": 2, "pet": 0}
CATALOG = [{"position": 2}, {}, {"tag": 1, "pet": 0}]


@pytest.mark.parametrize(
    ("maps", "numbers"),
    [
        ([CATALOG], NUMBERS),
        ([[{"tag": 1, "pet": 0}], CATALOG, [{"run": 0, "hop": 1, "teleport": 2}]], NUMBERS),
        ([[{"tag": 0, "position": 0, "pet": 2}], CATALOG], NUMBERS),
        ([CATALOG, [{"tag": 0, "position": 1, "pet": 2}]], None),
        ([[{"tag": 1, "position": 2}]], None),
        ([], None),
    ],
    ids=["alone", "beside an outgrown one and others", "beside counts", "two that disagree", "a part", "none"],
)
def test_numbers_are_read_only_from_a_whole_map_that_nothing_contradicts(maps, numbers):
    assert read_numbers(Memory(*maps), NUMBERS.keys()) == numbers


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (
            "panic: no map [recovered, repanicked]\n\truntime/panic.go:8\n\tx/pkg/assert/a.go:9\n\ta/b/regen.go:31",
            "panic: no map, at b/regen.go:31",
        ),
        ('{"level":"error","error":"no pet","message":"failed"}\n{"level":"info","message":"bye"}', "failed: no pet"),
        ("one\nlast \x1b[2J\n", "last \\x1b[2J"),
        ("", "(nothing)"),
    ],
    ids=["panic", "error", "plain", "empty"],
)
def test_a_log_is_told_in_one_line(log, words):
    assert last_words(log) == words


def test_descriptions_are_kept_by_image_for_a_whole_pool_and_each_is_stored_once():
    store = MemoryStore()
    first, second = described(tag="Name text"), described(tag="Name text, Level integer")
    for number in range(20):
        Descriptions(store, "game").add(f"game:{number}", Entry(second if number else first))

    assert [description_of(store, "game-7", image) for image in ("game:0", "game:19", "game:20")] == [
        first,
        second,
        None,
    ]
    assert description_of(store, "lobby", "game:0") is None
    ((_, stored),) = store.objects.values()
    assert stored.count(b"Level") == 1


def test_damaged_descriptions_count_as_none_and_are_written_anew():
    store = MemoryStore()
    store.put(store.file_key("game/components.json"), io.BytesIO(b'{"version": 1, "images": 7'), "")
    assert Descriptions(store, "game").load() == {}
    Descriptions(store, "game").add("game:1", Entry(described(tag="Name text")))
    assert Descriptions(store, "game").load().keys() == {"game:1"}
