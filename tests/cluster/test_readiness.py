"""A release that will never be ready fails the run, long before the ten minutes that the provider would wait."""

from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def stack(shared_game):
    return shared_game.new_stack(shards={"game": {"pool_size": 2}})


@pytest.fixture(scope="module")
def failed(stack):
    """After a good release: an image that is not there, and then twice an engine that crashes."""
    stack.up()
    stack.player().join("ada")
    runs = SimpleNamespace(record=stack.outputs()["record"], pods=stack.pod_uids())

    stack.configure(tag="mistyped")
    runs.unpullable = stack.up(status=None)
    runs.pods_after_unpullable = stack.uids_of("game") | stack.uids_of("game-2")

    stack.kubectl("create", "secret", "generic", "tuning", "--from-literal=rate=hunter2hunter2")
    broken = {"CARDINAL_SNAPSHOT_RATE": {"secret": {"name": "tuning", "key": "rate", "optional": True}}}
    stack.configure(tag="v2", shards={"game": {"pool_size": 2, "env": broken}})
    runs.crashing = [stack.up(status=None), stack.up(status=None)]
    return runs


def test_an_image_that_cannot_be_pulled_stops_no_world(failed):
    assert "was left running as it is, because a trial pod cannot pull its image" in failed.unpullable
    assert failed.pods_after_unpullable == {failed.pods["game"], failed.pods["game-2"]}


def test_a_crash_fails_the_run_and_its_rerun_with_the_last_words_but_no_secret(failed):
    for log in failed.crashing:
        assert "went back to its old pod" in log
        assert 'parsing "***": invalid syntax' in log
        assert "hunter2" not in log


def test_a_bad_release_is_tried_only_on_the_first_of_a_pool(stack, failed):
    assert stack.uids_of("game") > {failed.pods["game"]}
    assert stack.uids_of("game-2") == {failed.pods["game-2"]}
    stack.player().expect("ada")


def test_a_failed_run_leaves_the_record_and_notes_its_attempt(stack, failed):
    outputs = stack.outputs()
    assert outputs["record"] == failed.record
    assert set(outputs["record"]["images"].values()) == {"worldstack.local/test/game:v1"}
    assert set(outputs["attempt"]["images"].values()) == {"worldstack.local/test/game:v2"}


def test_status_and_the_preview_go_by_the_image_that_runs(stack, failed):
    assert stack.report("status", status=1)["workloads"][0]["image"] == "worldstack.local/test/game:v1"
    stack.configure(tag="v2")
    preview = stack.worldstack("preview")
    assert "game runs worldstack.local/test/game:v1" in preview
    assert "image worldstack.local/test/game:v1 -> worldstack.local/test/game:v2" in preview


def test_a_first_run_that_fails_has_no_record_and_the_worlds_that_it_started_are_guarded(new_stack):
    stack = new_stack(
        shards={"game": {"pool_size": 2}}, instances={"game-2": {"image": "worldstack.local/test/game:missing"}}
    )
    log = stack.up(status=None)
    assert "cannot pull" in log
    assert "worldstack.local/test/game:missing" in log
    assert stack.outputs().keys() == {"attempt", "cluster", "digest", "release"}

    stack.player().join("ada")
    stack.project.replace("world.toml", "studio", "publisher")
    assert 'organization from "studio" to "publisher" would start the world' in stack.pulumi("preview", status=None)
