import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worldstack import WorldstackError
from worldstack.history.checks.pins import stack_pin_error
from worldstack.history.record import Record
from worldstack.inputs.lifecycle import is_environment, slug
from worldstack.names import check_label
from worldstack.options.durations import parse_duration


def test_slugs_are_stable_and_tell_similar_branches_and_forks_apart():
    assert (slug("feat/a.b"), slug("feat/a-b")) == ("br-feat-a-b-a9a9122d", "br-feat-a-b-e983c6cc")
    assert (slug("main", pr=1), slug("main", pr=2)) == ("pr-1", "pr-2")
    assert len({slug(name) for name in ("x" * 200, "x" * 199 + "y", "機能", "機能2", "Main", "main")}) == 6


@settings(derandomize=True)
@given(st.text(min_size=1, max_size=200))
def test_any_branch_has_a_lawful_short_slug(branch):
    name = slug(branch)
    assert is_environment(check_label(name))
    assert len(name) <= 32


@pytest.mark.parametrize(("branch", "pr"), [(None, None), ("", None), ("main", 0), ("main", -1)])
def test_an_environment_needs_a_name(branch, pr):
    with pytest.raises(WorldstackError, match="Name the environment"):
        slug(branch, pr)


def test_lengths_of_time_are_read_as_people_type_them():
    assert [parse_duration(text).total_seconds() for text in ("90s", " 12H", "3 d")] == [90, 43200, 259200]
    with pytest.raises(ValueError, match="is not a length of time"):
        parse_duration(3)


def test_an_environment_cannot_pin_a_protected_stacks_data(project):
    lender = Record.of(project.plan("production", tier="production", tag="1", pins={"db": "provision"}))
    borrower = project.plan("pr-1", tier="ephemeral", tag="1", pins={"db": {"stack": "production"}})
    assert "it is protected" in stack_pin_error(borrower, "db", lender, "postgres://db.arena-production.svc", True)
