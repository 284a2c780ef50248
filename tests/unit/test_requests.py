"""What a command asks of a run: how it reaches the program, what it changes, and how a record keeps it."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from pulumi import automation as auto

from worldstack import WorldstackError
from worldstack.automation.pulumi import engine, exchange
from worldstack.automation.pulumi.events import Run
from worldstack.history.record import Record
from worldstack.inputs.project import Project
from worldstack.inputs.request import Environment, GivenTag, Request, request_for_tag, split_environment
from worldstack.inputs.sources import load_sources
from worldstack.planning.plan import plan
from worldstack.planning.target import Target

GIVEN = GivenTag(tag="given", instead_of="1")
ENVIRONMENT = Environment(
    state="ephemeral",
    branch="fix/ünicode",
    commit="abc",
    expires=datetime(2030, 1, 1, tzinfo=UTC),
    inherited=["lobby"],
    own_settings={"shards.*.env.MOTD": "1.10"},
)


def sources(project, request, **config):
    project.configure("test", tier="staging", **config)
    return load_sources(Project.find(project.root), "test", request)


@pytest.mark.parametrize(
    ("own_tag", "asked", "expected"),
    [
        ("1", Request(), "given"),
        ("2", Request(), "2"),
        ("1", Request(forget_given_tag=True), "1"),
        ("1", Request(tag="tried"), "tried"),
        ("1", Request(given_tag=GivenTag(tag="newer", instead_of="1")), "newer"),
    ],
)
def test_a_given_tag_holds_until_the_config_or_a_command_moves_on(project, own_tag, asked, expected):
    planned = plan(sources(project, asked, tag=own_tag).remembering(GIVEN))
    assert planned.game.images["game"].endswith(f":{expected}")


def test_a_given_tag_is_kept_in_the_record_and_its_release_and_never_in_the_config(project):
    planned = plan(sources(project, Request(given_tag=GIVEN), tag="1"))
    record = Record.of(planned)
    assert record.to_output()["config"]["given_tag"] == {"tag": "given", "instead_of": "1"}
    assert (record.given_tag, record.release(planned).tag) == (GIVEN, "given")
    assert planned.sources.document == {"tier": "staging", "tag": "1"}


def test_a_given_tag_in_a_stack_config_is_refused(project):
    with pytest.raises(WorldstackError, match="given_tag: is not a setting"):
        project.plan(tier="staging", given_tag={"tag": "2"})


def test_text_that_is_no_tag_is_refused():
    with pytest.raises(WorldstackError, match="an image tag"):
        request_for_tag("feature/x")


def test_the_order_in_which_pulumi_gives_back_a_tags_digests_changes_no_object(project):
    digests = [("a:2", "a@sha256:" + "a" * 64), ("b:2", "b@sha256:" + "b" * 64)]
    one, other = (
        plan(sources(project, Request(given_tag=GivenTag(tag="2", digests=dict(order))))).objects
        for order in (digests, digests[::-1])
    )
    assert any(each["metadata"]["name"].endswith("-given-tag") for each in one)
    assert one == other


def test_an_environments_record_comes_apart_into_the_config_and_the_request_that_made_it(project):
    record = Record.of(plan(sources(project, Request(environment=ENVIRONMENT), tag="1")))
    assert (record.state, record.expires) == ("ephemeral", ENVIRONMENT.expires)
    assert split_environment(record.to_output()["config"]) == ({"tier": "staging", "tag": "1"}, ENVIRONMENT)


def test_a_transform_sees_an_environments_branch_in_its_config(project):
    project.write("branch.py", "def transform(objects, stack):\n    raise ValueError(stack.config['branch'])\n")
    with pytest.raises(WorldstackError, match="fix/ünicode"):
        plan(sources(project, Request(environment=ENVIRONMENT), tag="1", transforms=["branch.py"]))


def test_the_program_receives_the_request_and_the_config_that_the_command_sent(project, monkeypatch):
    request = Request(given_tag=GIVEN, environment=ENVIRONMENT, returns_to=3)
    target = Target(Project.find(project.root).with_config("test", {"tier": "staging"}), "test", request)
    with exchange.sending(target) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        received = exchange.receive()
        assert received == (request, {"tier": "staging"})
        assert received.request.as_config_keys() == request.as_config_keys()

        monkeypatch.setattr(exchange, "__version__", "9")
        with pytest.raises(WorldstackError, match="the project's program runs on 9"):
            exchange.receive()


def test_a_program_of_another_version_is_refused_before_it_runs_and_one_that_does_not_answer_after(project):
    runs = []
    stack = SimpleNamespace(
        workspace=SimpleNamespace(work_dir=project.root, env_vars={}),
        up=lambda *_, **__: runs.append("up"),
        preview=lambda **_: runs.append("preview"),
    )
    target = Target(Project.find(project.root), "test")
    project.write("Pulumi.yaml", "name: arena\nruntime: {name: python, options: {virtualenv: .venv}}\n")
    installed = project.root / ".venv/lib/python3.11/site-packages/worldstack-0.1.0.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: worldstack\nVersion: 0.1.0\n")

    with pytest.raises(WorldstackError, match=r"the project's program runs on 0\.1\.0"):
        engine.up(stack, target, Run(print), refresh=False)
    with pytest.raises(WorldstackError, match="did not answer"):
        engine.preview(stack, target, Run(print), refresh=False)
    assert runs == ["preview"]


def test_the_programs_findings_are_told_apart_by_their_labels_and_not_by_their_words():
    reported = []
    run = Run(reported.append, on_warning=lambda _: None)
    messages = [
        ("info", exchange.labelled(exchange.Label.RECEIVED, "0.2.0")),
        ("info", exchange.labelled(exchange.Label.LOSS, "The world\nof game.")),
        ("info", exchange.labelled(exchange.Label.UNCHECKED, "The registry.")),
        ("info", exchange.labelled(exchange.Label.PROGRESS, "Any words at all")),
        ("info", "Deployment/arena-game is ready"),
        ("warning", "Could not check, says a provider."),
    ]
    for severity, text in messages:
        diagnostic = auto.DiagnosticEvent(f"<{{%reset%}}>{text}<{{%reset%}}>\n", "raw", severity)
        run.on_event(auto.EngineEvent(0, 0, diagnostic_event=diagnostic))
    assert run.was_received
    assert (run.losses, run.unchecked) == (["The world\nof game."], ["The registry."])
    assert (reported, run.warnings) == (["Any words at all"], ["Could not check, says a provider."])
