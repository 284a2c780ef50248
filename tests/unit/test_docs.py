"""The docs' examples work."""

import ast
import inspect
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pulumi
import pytest
import tomli
import yaml
from typer.main import get_command

from support import ROOT
from support.docs import PAGES, examples
from worldstack.automation import LiveStack
from worldstack.cli.app import app
from worldstack.keeper.reporting.metrics import MEANINGS


def test_the_configuration_page_is_what_the_models_say():
    reference = runpy.run_path(ROOT / "docs/reference.py")
    assert reference["PAGE"].read_text() == reference["page"](), "run: python docs/reference.py"


@pytest.mark.parametrize("text", examples("toml"), ids=len)
def test_each_tier_plans(project, text):
    project.add_tiers(text)
    assert project.plan(tier=next(iter(tomli.loads(text))), tag="1").objects


@pytest.mark.parametrize("text", examples("yaml", having="worldstack:stack"), ids=len)
def test_each_stack_config_plans(project, text):
    project.write("stacks/Pulumi.test.yaml", text)
    assert project.plan().sources.config.model_fields_set == yaml.safe_load(text)["config"]["worldstack:stack"].keys()
    assert project.plan().objects


@pytest.mark.parametrize("text", examples("python", having="manifests("), ids=len)
def test_the_pure_example_runs(project, monkeypatch, text):
    monkeypatch.chdir(project.root)
    exec(text, names := {})
    assert {each["kind"] for each in names["objects"]} >= {"Deployment", "Service", "Ingress"}


@pytest.mark.parametrize("text", examples("python", having="def transform("), ids=len)
def test_the_transform_runs(project, text):
    project.write("mine.py", text)
    assert "priorityClassName" in str(project.plan(tier="production", tag="1", transforms=["mine.py"]).objects)


@pytest.mark.parametrize("text", examples("python", having="Game("), ids=len)
def test_the_components_example_runs_under_mocks_without_a_cluster(project, text, request):
    request.getfixturevalue("monkeypatch").chdir(project.root)
    made = []

    class Mocks(pulumi.runtime.Mocks):
        def new_resource(self, args):
            made.append(args.name)
            return args.name, args.inputs | ({"output": args.inputs["input"]} if "input" in args.inputs else {})

        def call(self, args):
            return {}

    @pulumi.runtime.test
    def program():
        pulumi.runtime.set_mocks(Mocks(), preview=False)
        exec(text, names := {})
        return names["game"].urls.apply(lambda urls: made.extend(urls.values()))

    program()
    assert {"arena/arena-game-2-shard", "http://arena-game-shard.arena.svc:8080"} <= set(made)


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_flag_that_a_page_names_exists(page):
    text = page.read_text()
    scripts = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    for line in re.findall(r"`worldstack ([^`]+)`", text) + re.findall(r"(?m)^worldstack ([^#>\n]+)", scripts):
        command, words = get_command(app), shlex.split(line.replace("[", "").replace("]", ""))
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        flags = {flag for each in command.params for flag in each.opts} | {"--help"}
        assert {word.partition("=")[0] for word in words if word.startswith("-")} <= flags, line
