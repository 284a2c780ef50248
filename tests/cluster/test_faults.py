"""Faults that would wipe a world, on real pods. Each ends with the players counted."""

from functools import partial

import pytest

from support.disasters import troubles
from support.faults import delete_pod, evict, variable_set, with_variables
from support.players import read_frame
from support.waiting import eventually
from worldstack import WorldstackError

pytestmark = pytest.mark.long

ONE_POD = 'shards."*".second_pod = false'  # So that no old pod takes the world back.


@pytest.fixture(scope="module")
def deployed(shared_game):
    stack = shared_game.new_stack(tier=ONE_POD)
    stack.apply()
    stack.player().join("ada", "grace")
    return stack


@pytest.fixture
def played(deployed):
    """The shared stack, on a good release, with two players."""
    deployed.configure()
    deployed.apply()
    return deployed


def outlast_an_auth_outage(stack):
    """The engine saves an empty world on its way out of the failed boot."""
    stack.configure(pins={"auth": "http://127.0.0.1:1"})
    with pytest.raises(WorldstackError, match="connection refused"):
        stack.apply()
    assert "putting checkpoint" in stack.logs("keeper"), "the world was never wiped"
    stack.configure()
    stack.apply()


def test_a_world_outlasts_an_auth_outage_at_boot(played):
    outlast_an_auth_outage(played)
    played.player().expect("ada", "grace")


@pytest.mark.before_release
def test_a_world_on_s3_outlasts_an_auth_outage_too(new_s3_stack):
    stack = new_s3_stack(tier=ONE_POD)
    stack.apply()
    stack.player().join("ada")
    outlast_an_auth_outage(stack)
    stack.player().expect("ada")


def test_a_world_outlasts_a_stop_during_boot(played):
    with variable_set(played, "STANDIN_RESTORE_DELAY=1h"):
        eventually(lambda: "restoring slowly" in played.logs("shard"))
    played.player().expect("ada", "grace")


def test_a_world_outlasts_an_image_that_cannot_read_it(played):
    played.configure(shards=with_variables(STANDIN_UNKNOWN_COMPONENT="player"))
    with pytest.raises(WorldstackError, match=r"(?s)keeps exiting \(status 0\).*component player is not registered"):
        played.apply()
    assert any("worldstack rollback test" in each["remedy"] for each in troubles(played))
    played.configure()
    played.apply()
    played.player().expect("ada", "grace")


@pytest.mark.before_release
def test_failed_saves_are_cleared_away_while_the_world_runs_and_a_deleted_bucket_comes_back(stack, game):
    stack.apply()
    stack.player().join("ada")
    bucket = f"studio_{game}_game_snapshot"
    for save in ("killed", "late"):
        stack.sandbox.nats("request", f"$O.{bucket}.C.failed-{save}", "a chunk")
    subjects = partial(stack.sandbox.nats, "stream", "subjects", f"OBJ_{bucket}", "--json")
    assert subjects().count("failed-") == 2
    eventually(lambda: "failed-" not in subjects())
    delete_pod(stack)
    stack.player().expect("ada")
    assert "putting checkpoint" not in stack.kubectl("logs", stack.shard, "--container=keeper")

    stack.sandbox.nats("object", "rm", bucket, "--force")
    delete_pod(stack)
    stack.player().expect("ada")


@pytest.mark.before_release
def test_a_shard_does_not_start_while_its_keeper_cannot_read_nats(new_stack):
    stack = new_stack(pins={"nats": "nats://127.0.0.1:1"})
    with pytest.raises(WorldstackError, match="will not start: cannot read NATS") as failure:
        stack.apply()
    assert "panic" not in str(failure.value)


@pytest.mark.before_release
@pytest.mark.alone  # The engine gives a save 2 s and a load 5 s, which 50 MB miss on cores that are busy.
def test_a_large_world_survives_losing_nats_alone_and_together_with_it(new_stack, game):
    stack = new_stack(tier="snapshots.rate = 1", pins={"nats": "provision"})
    stack.apply()
    player = stack.player()
    nats = f"{game}-nats-0"

    # NATS is killed outright while one 50 MB save follows another.
    player.join("ada")
    player.send("build", "50000000")
    url = stack.secret(f"{game}-nats", "url")
    saved = partial(stack.sandbox.nats, f"--server={url}", "object", "info", f"studio_{game}_game_snapshot", "snapshot")
    eventually(lambda: " MiB" in saved())
    stack.sandbox.kill(stack.pods()[f"{game}-nats"])
    eventually(lambda: stack.get("pod", nats)["status"]["containerStatuses"][0]["restartCount"])
    stack.sandbox.kill(stack.pods()["game"])
    player.expect("ada")
    assert [len(terrain) for terrain in player.values("terrain")] == [50_000_000]

    backup = stack.back_up("--to", stack.project.root)
    stack.worldstack("snapshot reset", "--yes")
    player.expect()
    stack.worldstack("snapshot restore", "--from", backup, "--yes")
    player.expect("ada")
    assert [len(terrain) for terrain in player.values("terrain")] == [50_000_000]


@pytest.mark.before_release
def test_the_final_save_lands_when_nats_stops_too_and_on_eviction(new_stack, game):
    # At this rate only a final save holds a player.
    stack = new_stack(tier="snapshots.rate = 1000000", pins={"nats": "provision"})
    stack.apply()
    player = stack.player()
    player.join("ada")
    stack.kubectl("delete", "pod", f"{game}-nats-0", stack.pods()["game"]["metadata"]["name"])
    player.expect("ada")

    player.join("grace")
    name = stack.pods()["game"]["metadata"]["name"]
    with player.post("CardinalService/StartEventStream") as stream:
        read_frame(stream)
        evict(stack)
        stack.kubectl("wait", "--for=delete", "pod", name, "--timeout=120s")
    player.expect("ada", "grace")
