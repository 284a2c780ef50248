"""Files as people save them, the limits on them, and the YAML that we write."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from support import sample_size
from worldstack import WorldstackError
from worldstack.files import read_toml, read_yaml
from worldstack.yaml_text import dumped_by_pyyaml, to_yaml


def _doubling(line):
    return "k0: &k0 {a: 1}\n" + "".join(f"k{n + 1}: &k{n + 1} {line.replace('*', f'*k{n}')}\n" for n in range(39))


@pytest.mark.parametrize(
    ("read", "text", "problem"),
    [
        (read_yaml, "a: " + "[" * 400_000 + "]" * 400_000, "nesting depth"),
        (read_yaml, "- " * 400_000, "nested more than 40 deep"),
        (read_yaml, "a: &a [*a]", "more than 200,000 values"),
        (read_yaml, _doubling("[*, *]"), "more than 200,000 values"),
        (read_yaml, _doubling("{<<: [*, *]}"), "more than 200,000 values"),
        (read_yaml, "#" * (1 << 21), "larger than 1 MiB"),
        (read_toml, "a = " + "[" * 400_000 + "]" * 400_000, "nested"),
        (read_toml, "a" + ".a" * 100 + " = 1", "nested more than 40 deep"),
        (read_toml, "a" + ".a" * 400_000 + " = 1", "parts"),
    ],
    ids=range(9),
)
def test_a_file_past_the_limits_is_refused(tmp_path, read, text, problem):
    path = tmp_path / "file"
    path.write_text(text)
    with pytest.raises(WorldstackError, match=problem):
        read(path)


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_toml, 'a = 1\nb =\u00a0"c"', "Line 2 has a no-break space."),
        (read_toml, "a = \u201cb\u201d", "Line 1 has a curly quote."),
        (read_yaml, "a:\n\tb: c", "Line 2 has a tab in its indent."),
    ],
)
def test_a_character_that_looks_like_another_is_named(tmp_path, read, text, cause):
    path = tmp_path / "file"
    path.write_text(text)
    with pytest.raises(WorldstackError, match=cause):
        read(path)


def test_tiers_and_stack_configs_saved_on_windows_give_the_same_objects(project):
    expected = project.plan(tier="staging", tag="1.10", shards={"game": {"env": {"MOTD": "grüß\ndich\n"}}}).objects
    for path in (project.root / "Pulumi.yaml", *(project.root / "stacks").iterdir()):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert project.plan().objects == expected


def test_numbers_in_a_file_of_objects_are_rendered_as_numbers(project):
    project.write("more.yaml", "{apiVersion: a/v1, kind: A, metadata: {name: a}, spec: {count: 0x10, share: 1.50}}")
    assert "  count: 16\n  share: 1.5\n" in to_yaml(project.plan(tier="local", objects=["more.yaml"]).objects)


_numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
_scalars = st.none() | st.booleans() | _numbers | st.text() | st.text("01.ex:y\n -\x85")
_keys = st.text() | st.text("a\n ", min_size=130)  # A long one is written on lines of its own.
_values = st.recursive(_scalars, lambda inner: st.lists(inner) | st.dictionaries(_keys, inner), max_leaves=10)


@settings(derandomize=True, deadline=None, database=None, max_examples=sample_size(25, 100))
@given(st.dictionaries(_keys, _values))
def test_what_we_write_reads_back_the_same_by_pyyamls_rules_and_pulumis(tmp_path_factory, document):
    document = document | {"shared": [document, {"again": document}, document]}
    text = to_yaml([document])
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    path.write_text(text)
    assert yaml.safe_load(text) == read_yaml(path) == document


def test_our_writer_gives_the_text_that_pyyaml_gives(project):
    objects = project.plan(tier="local", shards={"game": {"pool_size": 3, "env": {"A": "on", "B": "1e3\n"}}}).objects
    # After a text that ends in a blank line, PyYAML also marks the end of the document, which no reader needs.
    documents = [dumped_by_pyyaml(each).removesuffix("...\n") for each in objects]
    assert to_yaml(objects) == "---\n".join(documents)


def test_text_that_kubectl_would_take_for_a_number_is_quoted_and_any_key_reads_back():
    assert to_yaml([{"a": ["-.5", "+.5", "+_1", "0o7"]}]) == "a:\n- '-.5'\n- '+.5'\n- '+_1'\n- '0o7'\n"
    document = {"\n": 1, "a\n\n": {"b": 2}, "c": 3}
    assert yaml.safe_load(to_yaml([document])) == document
