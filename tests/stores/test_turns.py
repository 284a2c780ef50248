"""Two pods' turns at one world."""

from support.stores import engine_on
from worldstack.keeper.checkpoints.repository import CheckpointRepository
from worldstack.keeper.commands import open_store
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.sidecar.turn import Turn
from worldstack.keeper.store.nats_connection import Connection


def test_a_request_that_crossed_the_handover_does_not_take_the_world_a_second_time(tmp_path):
    with engine_on("jetstream", tmp_path) as engine:
        variables = engine.variables | {"CARDINAL_REGION": "us-west1", "POD_NAMESPACE": "test"}
        nats, subjects = Connection(variables), Subjects(variables)
        keeper = CheckpointRepository(open_store(variables, nats), "game", keep=2)
        old, new = (Turn(keeper, nats, subjects, pod) for pod in ("old", "new"))
        assert old.seek(may_ask=True, is_last_resort=False)
        assert not new.seek(may_ask=True, is_last_resort=False)

        old.pass_to("new", fallback="old")
        assert nats.ask(subjects.keeper("old"), {"successor": "new"}) == b"true"
        assert new.seek(may_ask=True, is_last_resort=False)
        new.pass_to("old")

        assert old.seek(may_ask=False, is_last_resort=False)
        assert not old.has_successor()
        assert not new.seek(may_ask=True, is_last_resort=False)
        assert old.has_successor()
