"""The changelog's steps that move data, followed from a running game of 0.2.0."""

import pytest

from support import RELEASE_0_2_0
from support.disasters import await_save
from support.faults import with_variables
from support.releases import as_released
from worldstack.options.postgres import POSTGRES_IMAGE

pytestmark = [pytest.mark.long, pytest.mark.before_release]

WITHOUT_VOLUME = f'[[services]]\nid = "pg"\nimage = "{POSTGRES_IMAGE}"\nconfig_db = true\n'


@pytest.fixture
def old(sandbox, tmp_path):
    return as_released(sandbox, RELEASE_0_2_0, tmp_path / "release")


def test_a_database_without_a_volume_moves_onto_one(new_stack, old, game, tmp_path):
    stack = new_stack()
    stack.project.append("world.toml", WITHOUT_VOLUME)
    stack.up(env=old)
    player = stack.player()
    player.join("ada")
    await_save(stack, player)
    assert "retire: [pg]" in stack.up(status=None)

    stack.worldstack("close", "--yes")
    backup = stack.back_up("--to", tmp_path)
    stack.configure(retire=["pg"])
    stack.up()
    stack.worldstack("snapshot restore", f"--from={backup}", "--yes")
    stack.worldstack("open")

    player.expect("ada")
    stack.worldstack("restart", "pg", "--yes")
    assert stack.psql("select name from players", f"deployment/{game}-pg-service") == "ada\n"


def test_worlds_that_were_thought_to_be_on_s3_are_found_on_jetstream(new_s3_stack, old):
    shards = with_variables(STANDIN_FIXED_STORAGE="JETSTREAM")
    stack = new_s3_stack(shards=shards, pins={"nats": "provision"}, rehearsal=True)
    stack.up(env=old)
    player = stack.player()
    player.join("ada")

    stack.project.add_tiers('[on-jetstream]\nextends = "base"')
    stack.change(tier="on-jetstream")
    stack.configure(shards=shards | {"*": {"second_pod": False}}, retire=["game"])
    stack.up()

    player.expect("ada")
    stack.configure(tag="v2")
    stack.up()
    player.expect("ada")
