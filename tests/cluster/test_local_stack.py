"""The example game, from a copy of this checkout, as the README runs it."""

import base64
import json
import shutil
import subprocess

import pytest
import yaml

from support import ARENA, ROOT
from support.objects import by_key
from support.players import Player, read_frame
from support.projects import ScratchProject
from support.sandbox import UNFORKED, Stack, eventually
from worldstack.field_paths import leaves, value_at
from worldstack.options.values import parse_quantity
from worldstack.placeholders import has_placeholder

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("local")]  # They share one stack.


@pytest.fixture(scope="module")
def local(sandbox, vault, tmp_path_factory):
    project = ScratchProject(tmp_path_factory.mktemp("local") / "project")
    shutil.copytree(ARENA, project.root / "examples/arena")
    shutil.copy(ROOT / "stacks/Pulumi.local.yaml", project.root / "stacks")
    project.write("stacks/tiers.toml", (ROOT / "stacks/tiers.toml").read_text().replace("18080", str(sandbox.web_port)))
    stack = Stack(sandbox, project, "local", "arena-local", vault, tier="local", world="examples/arena/world.toml")
    assert "worldstack start local" in stack.up(status=None)
    stack.worldstack("build")
    stack.log = stack.pulumi("up", "--yes")
    urls = stack.outputs()["urls"]
    stack.player = lambda instance: Player(urls[instance], "arena", instance, "example")
    yield stack

    stack.pulumi("destroy", "--yes", "--skip-preview")
    assert "arena-local" not in sandbox.kubectl("get", "namespaces")
    assert not json.loads(stack.pulumi("stack", "export"))["deployment"].get("resources")


def test_a_command_reaches_the_world_the_other_shard_the_database_and_the_collector(local):
    local.player("game-2").join("ada")

    assert "ada" not in local.player("game").players()
    eventually(lambda: b"ada joined game-2" in local.player("lobby").values("message"))
    query = ["psql", "-U", "postgres", "arena", "-Atc", "select instance from players where name = 'ada'"]
    eventually(lambda: local.kubectl("exec", "arena-db-0", "--", *query).strip() == "game-2")
    scores = "/api/v1/namespaces/arena-local/services/arena-scores-service:8081/proxy/players"
    assert "ada" in json.loads(local.kubectl("get", "--raw", scores))
    eventually(lambda: "command.join" in local.kubectl("logs", "deployment/arena-otel"))


@pytest.mark.parametrize("path", ["/example/arena/game", "/arena/game"])
def test_both_url_forms_reach_the_shard_over_h2c(local, path):
    player = Player(f"http://localhost:{local.sandbox.web_port}{path}", "arena", "game", "example")
    assert player.send("join", "either") == "HTTP/2.0"


def test_events_are_streamed_without_buffering(local):
    player = local.player("game")
    player.join("first")
    with player.post("CardinalService/StartEventStream") as stream:
        assert read_frame(stream) == {}
        player.send("join", "second")
        assert base64.b64decode(read_frame(stream)["event"]["payload"]).endswith(b"second")


def test_a_world_survives_losing_its_pod_and_then_nats(local):
    player = local.player("game")
    player.join("grace")
    before = player.players()
    for pod in ("game", "arena-nats", "game"):
        old = local.pods()[pod]["metadata"]
        local.kubectl("delete", "pod", old["name"])
        eventually(lambda: local.pod_uids().get(pod, old["uid"]) != old["uid"])  # noqa: B023
        local.kubectl("wait", "--for=condition=Ready", "--timeout=120s", "pod", local.pods()[pod]["metadata"]["name"])
        player.expect(*before)


def test_a_second_up_changes_nothing(local):
    before = local.pod_uids(), local.outputs()
    local.up("--expect-no-changes", "--refresh")
    assert (local.pod_uids(), local.outputs()) == before
    assert local.worldstack("diff") == local.worldstack("diff", "--drift") == ""


def test_rendered_objects_are_the_deployed_ones(local):
    rendered = by_key(yaml.safe_load_all(local.worldstack("render")))
    resources = json.loads(local.pulumi("stack", "export"))["deployment"]["resources"]
    assert (
        rendered.keys() == by_key(each["inputs"] for each in resources if each["type"].startswith("kubernetes:")).keys()
    )

    live = by_key(local.get(",".join({each["kind"] for each in rendered.values()})))
    for key, manifest in rendered.items():
        for path, value in leaves(manifest):
            found = value_at(live[key], path)
            if has_placeholder(value):
                assert manifest["kind"] == "Secret"
                assert found
            else:
                assert found == value or parse_quantity(found) == parse_quantity(value), (key, path)
        assert [
            entry["manager"] for entry in live[key]["metadata"]["managedFields"] if entry["operation"] == "Apply"
        ] == ["worldstack"]


def test_no_password_is_in_the_state_or_the_log(local):
    visible = local.pulumi("stack", "export") + local.log + local.worldstack("explain")
    for secret in ("arena-nats", "arena-db"):
        for encoded in local.get("secret", secret)["data"].values():
            assert encoded not in visible
            assert base64.b64decode(encoded).decode() not in visible


def test_after_an_edit_only_that_shard_restarts(local):
    before = local.pod_uids()
    source = local.project.root / "examples/arena/shards/lobby/main.go"
    source.write_text(source.read_text().replace('"announce": announce', '"announce": announce, "shout": announce'))

    local.pulumi("stack", "tag", "set", "worldstack:unsaved", "true")  # As a large run that was killed leaves it.

    printed = local.worldstack("start")

    assert "unsaved" not in local.pulumi("stack", "tag", "ls")
    assert f"http://localhost:{local.sandbox.web_port}/example/arena/lobby" in printed
    assert {name for name, uid in local.pod_uids().items() if uid != before[name]} == {"lobby"}
    local.player("lobby").send("shout", "new code")


def await_line(process, text):
    said = ""
    for line in process.stdout:
        if text in line:
            return
        said += line
    pytest.fail(f'It ended without saying "{text}":\n{said}')


def test_a_save_is_handed_over_and_a_mistake_is_waited_out(local):
    source, player = local.project.root / "examples/arena/shards/lobby/main.go", local.player("lobby")
    player.send("announce", "before")
    text, command = source.read_text(), ["worldstack", "start", "local", "--watch"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": local.project.root}
    with subprocess.Popen(command, env=local.sandbox.env | local.env | UNFORKED, **options) as watching:
        try:
            await_line(watching, "Watching")
            source.write_text(text + "nonsense")
            await_line(watching, "syntax error")
            source.write_text(text.replace('"announce": announce', '"announce": announce, "sing": announce'))
            await_line(watching, "Up to date")
        finally:
            watching.kill()
    player.send("sing", "after")
    eventually(lambda: {b"before", b"after"} <= set(player.values("message")))


def test_an_environment_is_built_and_served_beside_it(local):
    urls = json.loads(
        local.run(
            "worldstack",
            "env",
            "up",
            "--tier=local",
            "--pr=1",
            "--set=shards.game.pool_size=1",
            "--format=json",
            stderr=-1,
        )
    )
    assert urls.keys() == {"game", "lobby"}
    Player(urls["game"], "arena", "game", "example").join("ada")
    local.run("worldstack", "env", "down", "pr-1", "--yes")


def test_doctor_passes_it_and_says_what_another_stack_lacks(local):
    assert "FAILED" not in local.worldstack("doctor")
    pins = {"nats": "nats://nats.nowhere:4222", "db": {"secret": {"name": "absent", "key": "uri"}}}
    local.project.configure("lacking", **local.base, pins=pins, services={"*": {"mounts": {"/k": "keys"}}})
    results = json.loads(local.run("worldstack", "doctor", "lacking", "--format=json", status=1, stderr=-1))
    failed = [each["detail"] for each in results if each["outcome"] == "FAILED" and each["remedy"]]
    assert [any(word in each for each in failed) for word in ('"absent"', '"keys"', "nowhere/nats")] == [True] * 3
    local.project.configure("lacking", **local.base, pins={"db": "host=nats.platform port=5432 dbname=game"})
    assert "Service platform/nats has a ready pod" in local.run("worldstack", "doctor", "lacking")


def test_logs_are_found_for_a_pool_and_a_helper(local):
    assert {line.partition(":")[0] for line in local.worldstack("logs", "game-*").splitlines()} == {"game", "game-2"}
    assert "Server is ready" in local.worldstack("logs", "nats", "--since=2h")
