"""A shard that will never be ready fails the run, long before the ten minutes that the provider would wait."""

import json


def test_a_crashing_shard_fails_the_run_with_its_last_words_and_leaves_the_record(stack):
    stack.up()
    record = stack.outputs()["record"]
    stack.kubectl("create", "secret", "generic", "tuning", "--from-literal=rate=hunter2hunter2")
    broken = {"CARDINAL_SNAPSHOT_RATE": {"secret": {"name": "tuning", "key": "rate", "optional": True}}}
    stack.configure(tag="v2", shards={"game": {"env": broken}})

    for _ in ("the update", "a rerun, which changes nothing"):
        log = stack.up(status=None)
        assert "went back to its old pod" in log
        assert 'parsing "***": invalid syntax' in log
        assert "hunter2" not in log
    outputs = stack.outputs()
    assert (outputs["record"], outputs["attempt"]["images"]) == (record, {"game": "test.local/game:v2"})
    assert record["images"] == {"game": "test.local/game:v1"}

    stack.configure(tag="v2")
    stack.up()
    assert stack.outputs()["record"]["images"] == {"game": "test.local/game:v2"}


def test_an_unpullable_image_fails_the_run(stack):
    stack.configure(tag="missing")
    log = stack.up(status=None)
    assert "cannot pull" in log
    assert "test.local/game:missing" in log
    assert stack.outputs().keys() == {"attempt", "cluster", "release"}


def test_a_refusal_leaves_the_outputs_as_they_were(stack):
    stack.up()
    before = stack.outputs()
    stack.configure(shards={"gmae": {"pool_size": 2}})
    assert 'shards.gmae: world.toml has no such shard. Did you mean "game"?' in stack.up(status=None)
    assert stack.outputs() == before

    config = stack.project.root / "stacks/Pulumi.test.yaml"
    stack.configure(tag="UNQUOTED")
    for tag in ("1.10", "9505540"):
        text = config.read_text()
        config.write_text(text.replace("UNQUOTED", tag))
        assert f"tag: {tag} is not text. Put it in quotes." in stack.pulumi("preview", status=None)
        config.write_text(text)
    assert json.dumps(stack.outputs()) == json.dumps(before)
