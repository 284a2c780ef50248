"""Where our client of NATS must behave otherwise than its library."""

from support.servers import nats_server
from worldstack.keeper.store.nats_connection import Connection


def test_a_flush_returns_only_once_the_server_has_all_that_was_sent_before_it(tmp_path):
    async def count_echoes(client):
        subscription = await client.subscribe("echo")
        counts = []
        for _ in range(5):
            await client.publish("echo", bytes(900_000))
            await client.flush()
            counts.append(subscription.pending_msgs)
        return counts

    with nats_server(tmp_path / "nats") as port:
        assert Connection({"NATS_URL": f"nats://127.0.0.1:{port}"}).run(count_echoes) == [1, 2, 3, 4, 5]
