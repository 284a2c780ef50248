"""Releases, and going back through them."""

import pytest

from support.faults import checkpoints, with_variables
from support.objects import container, env


def history(stack):
    return stack.report("history")


def running(stack):
    shard = stack.get(stack.shard)
    return container(shard)["image"].rpartition(":")[2], env(shard).get("MOTD")


@pytest.mark.long
def test_a_rollback_takes_the_image_the_config_and_the_world_back(stack):
    stack.configure(shards=with_variables(MOTD="1.10"))
    stack.up()
    player = stack.player()
    player.join("ada")
    stack.configure(shards=with_variables(MOTD="bad"))
    stack.worldstack("up", "--tag=v2", "--yes")
    assert running(stack) == ("v2", "bad")
    player.join("grace")

    stack.worldstack("rollback", "--with-snapshots", "--yes")

    player.expect("ada")
    assert running(stack) == ("v1", "1.10")
    assert stack.worldstack("diff") == ""
    assert [each["returns_to"] for each in history(stack)] == [None, None, 1]


@pytest.mark.before_release
@pytest.mark.long
def test_a_rollback_keeps_the_configs_comments_and_never_returns_to_what_it_left(stack):
    path = stack.project.root / "stacks/Pulumi.test.yaml"
    stack.configure(shards={"game": {"env": {"MOTD": "1.10"}}})
    stack.up(env={"GITHUB_ACTOR": "ada"})
    player = stack.player()
    player.join("ada")
    assert "only ever run" in stack.worldstack("rollback", "--yes", status=2)
    stack.worldstack("up", "--tag=v2", "--yes")
    stack.pulumi("preview", "--expect-no-changes")
    assert (stack.worldstack("diff"), running(stack)) == ("", ("v2", "1.10"))
    player.join("grace")

    stack.worldstack("rollback", "--with-snapshots", "--yes")
    player.expect("ada")
    stack.configure(shards={"game": {"env": {"MOTD": "bad"}}}, theirs={"kept": 1})
    path.write_text("# On top.\n" + path.read_text().replace("    tier:", "    # Inside.\n    tier:"))
    stack.up()
    assert running(stack) == ("v1", "bad")

    assert "Back to release 3" in stack.worldstack("rollback", "--yes")
    assert running(stack) == ("v1", "1.10")
    assert all(text in path.read_text() for text in ("# On top.", "# Inside.", "kept: 1")), path.read_text()
    stack.pulumi("preview", "--expect-no-changes")
    assert "give --to" in stack.worldstack("rollback", "--yes", status=2)
    assert "would be opened by worldstack.local/test/game:v2" in stack.worldstack(
        "rollback", "--to=2", status=2, input=""
    )
    releases = history(stack)
    assert [(each["returns_to"], each["was_rolled_back"]) for each in releases] == [
        (None, False),
        (None, True),
        (1, False),
        (None, True),
        (3, False),
    ]
    assert (releases[0]["who"], releases[3]["changes"][-1]) == ("ada", "set shards.game.env.MOTD")
    assert stack.outputs().keys() == {"addresses", "cluster", "digest", "record", "release", "urls"}


@pytest.mark.before_release
@pytest.mark.long
def test_a_rollback_that_cannot_read_the_world_is_tried_again_with_snapshots(stack):
    stack.configure(shards={"game": {"env": {"STANDIN_UNKNOWN_COMPONENT": "terrain"}}})
    stack.up()
    player = stack.player()
    player.join("ada")
    stack.configure(tag="v2")
    stack.up()
    player.send("build", "10")
    player.join("grace")

    assert "went back to its old pod" in stack.worldstack("rollback", "--yes", status=2)
    player.expect("ada", "grace")
    assert "Back to release 1" in stack.worldstack("rollback", "--with-snapshots", "--yes")
    player.expect("ada")
    unreadable = [each["number"] for each in checkpoints(stack) if each["kind"] == "replaced"][-1]
    player.join("edsger")
    assert "Left as they were: game" in stack.worldstack("snapshot restore", f"--to={unreadable}", "--yes", status=2)
    player.expect("ada", "edsger")
    assert [each["outcome"] for each in history(stack)] == ["deployed", "deployed", "failed", "deployed"]


@pytest.mark.before_release
@pytest.mark.long
def test_a_rollback_after_a_release_that_was_given_back_rewinds_no_world(stack):
    stack.up()
    player = stack.player()
    player.join("ada")
    stack.configure(tag="v2", shards=with_variables(STANDIN_FIRST_TICK="panic"))
    assert "went back to its old pod" in stack.up(status=None)
    player.join("grace")

    assert "no world goes back" in stack.worldstack("rollback", "--with-snapshots", "--yes")
    player.expect("ada", "grace")
