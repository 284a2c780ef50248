"""The examples work: those of today's manual, and those of each released one, which is the promise to its users."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from unittest.mock import create_autospec

import pulumi
import pytest
import tomli
import yaml
from typer.main import get_command

from support import RELEASE_0_2_0, RELEASES, ROOT
from support.docs import PAGES
from worldstack import automation
from worldstack.cli.app import app


@dataclass(frozen=True)
class Manual:
    name: str
    pages: dict[str, str]
    tiers: str
    """The tiers.toml that its examples extend."""


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, encoding="utf-8")


def todays_manual():
    return Manual("today", {page.name: page.read_text() for page in PAGES}, (ROOT / "stacks/tiers.toml").read_text())


def released_manual(release):
    commit = (release / "commit.txt").read_text().strip()
    paths = git("ls-tree", "--name-only", commit, "README.md", "docs/").split()
    pages = {path: git("show", f"{commit}:{path}") for path in paths if path.endswith(".md")}
    tiers = git("show", f"{commit}:stacks/tiers.toml")
    return Manual(release.name, pages, upgraded(tiers) if release == RELEASE_0_2_0 else tiers)


def upgraded(tiers):
    """With the two steps that the changelog asks of a protected tier."""
    tiers = tiers.replace("protected = true\n", "protected = true\npaging = false\n")
    return tiers.replace(
        '{ store = "s3://example-backups",', '{ service_account = "jobs", store = "s3://example-backups",'
    )


MANUALS = [todays_manual(), *map(released_manual, RELEASES[1:])]


def each_example(language, having=""):
    """Runs a test for each block of code, with `manual` and `text`. Every manual must have at least one."""
    cases = []
    for manual in MANUALS:
        blocks = re.findall(rf"```{language}\n(.*?)```", "".join(manual.pages.values()), re.DOTALL)
        blocks = [block for block in blocks if having in block]
        assert blocks, (manual.name, language, having)
        cases += [pytest.param(manual, block, id=f"{manual.name}-{number}") for number, block in enumerate(blocks)]
    return pytest.mark.parametrize(("manual", "text"), cases)


@pytest.fixture
def project(project, manual, monkeypatch):
    project.write("stacks/tiers.toml", manual.tiers)
    monkeypatch.chdir(project.root)
    return project


def run(text):
    names = {}
    exec(text, names)
    return names


@each_example("toml")
def test_each_tier_plans(project, text):
    project.add_tiers(text)
    assert project.plan(tier=next(iter(tomli.loads(text))), tag="1").objects


@each_example("yaml", having="worldstack:stack")
def test_each_stack_config_plans_and_none_of_its_keys_is_ignored(project, text):
    project.write("stacks/Pulumi.test.yaml", text)
    plan = project.plan()
    assert plan.sources.config.model_fields_set == yaml.safe_load(text)["config"]["worldstack:stack"].keys()
    assert plan.objects


@each_example("python", having="manifests(")
def test_the_pure_example_runs(project, text):
    assert {each["kind"] for each in run(text)["objects"]} >= {"Deployment", "Service", "Ingress"}


@each_example("python", having="def transform(")
def test_the_transform_runs(project, text):
    project.write("mine.py", text)
    assert "priorityClassName" in str(project.plan(tier="production", tag="1", transforms=["mine.py"]).objects)


@each_example("python", having="Game(")
def test_the_components_example_runs_under_mocks_without_a_cluster(project, text):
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
        return run(text)["game"].urls.apply(lambda urls: made.extend(urls.values()))

    program()
    assert {"arena/arena-game-2-shard", "http://arena-game-shard.arena.svc:8080"} <= set(made)


@each_example("python", having="worldstack.automation")
def test_the_automation_examples_call_what_exists_with_arguments_that_it_takes(project, monkeypatch, text):
    """What these calls do needs a cluster, and is tested there."""
    stand_ins = {
        "preview": create_autospec(automation.preview, return_value=automation.Preview("staging")),
        "up": create_autospec(automation.up),
        "Environments": create_autospec(automation.Environments),
        "live_stack": create_autospec(
            automation.live_stack, return_value=create_autospec(automation.LiveStack, instance=True)
        ),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(automation, name, stand_in)

    imported = run(text).keys() & stand_ins.keys()

    assert imported
    assert all(stand_ins[name].called for name in imported)


def command_of(line):
    command, words = get_command(app), shlex.split(line, comments=True)
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        command = command.commands[words.pop(0)]
    return command, words


@each_example("sh", having="worldstack ")
def test_each_command_line_parses(manual, text):
    for line in re.findall(r"(?m)^worldstack ([^>\n]+)", text):
        command, words = command_of(line)
        assert command.make_context(command.name, words).args == [], line


@pytest.mark.parametrize("manual", MANUALS, ids=lambda manual: manual.name)
def test_every_command_and_flag_that_the_text_names_exists(manual):
    lines = re.findall(r"`worldstack ([^`]+)`", "".join(manual.pages.values()))
    assert lines
    for line in lines:
        command, words = command_of(line.replace("[", "").replace("]", ""))
        flags = {flag for each in command.params for flag in each.opts} | {"--help"}
        assert {word.partition("=")[0] for word in words if word.startswith("-")} <= flags, line
