"""The manual agrees with the code. test_examples.py runs its examples."""

import ast
import inspect
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.docs import PAGES
from worldstack.automation import LiveStack
from worldstack.keeper.reporting.metrics import MEANINGS


def test_the_configuration_page_is_what_the_models_say():
    reference = runpy.run_path(ROOT / "docs/reference.py")
    assert reference["PAGE"].read_text() == reference["page"](), "run: python docs/reference.py"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_bytes().decode(errors="replace")
        headings = {
            re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-")
            for line in text.splitlines()
            if line.startswith("#")
        }
        assert not anchor or anchor in headings, (target, anchor)


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"(?m)^\| \[.*\]\(docs/(.*\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_readmes_first_look_needs_no_cluster_and_prints_what_it_shows(tmp_path):
    script, shown = re.search(r"(?s)```sh\n(.*?)```\s+```text\n(.*?)\.\.\.\n```", PAGES[0].read_text()).groups()
    commands = [line for line in script.splitlines() if line.startswith("worldstack ")]
    only_worldstack = {"PATH": str(Path(sys.executable).parent), "HOME": str(tmp_path)}

    outputs = [
        subprocess.check_output(shlex.split(line, comments=True), cwd=ROOT, env=only_worldstack, text=True)
        for line in commands
    ]

    assert outputs[-1].startswith(shown)


def strings_of_the_source():

    strings = []
    for path in [*ROOT.glob("worldstack/**/*.py"), *ROOT.glob("components/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                strings.append(node.value)
    return "\n".join(strings)


def test_the_messages_that_the_runbook_lists_are_in_the_source():
    first_cells = re.findall(r"(?m)^\| (.*?) \|", (ROOT / "docs/runbook.md").read_text())
    messages = re.findall(r"`([^`]+)`", " ".join(first_cells))
    source = strings_of_the_source()

    missing = [each for each in messages if not all(part in source for part in each.split(" ... "))]

    assert messages
    assert missing == []


def test_the_python_page_has_each_method_of_a_live_stack_with_its_arguments():
    page = (ROOT / "docs/python-api.md").read_text()
    for name, method in inspect.getmembers(LiveStack, inspect.isfunction):
        if not name.startswith("_"):
            arguments = list(inspect.signature(method).parameters)[1:]
            assert f"`{name}({', '.join(arguments)})`" in page.replace("=", "")


def test_the_metrics_page_has_every_metric():
    page = (ROOT / "docs/monitoring.md").read_text()
    assert dict(re.findall(r"(?m)^\| `(\w+)` \| (.*) \|$", page)) == MEANINGS
