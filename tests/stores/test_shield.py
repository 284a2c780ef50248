"""What the gate's real proxy lets through to a world, and what it refuses."""

import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import IncompleteRead

import pytest

from support.gates import local_gate
from support.players import API
from support.waiting import eventually

MEBIBYTE = 2**20
PROTOBUF = {"Content-Type": "application/proto"}
GRPC = {"Content-Type": "application/grpc-web+proto"}


@pytest.fixture
def new_gate(project, tmp_path):
    with ExitStack() as cleanup:
        yield lambda **config: cleanup.enter_context(
            local_gate(tmp_path / "gate", project.plan(tier="local", **config).objects)
        )


@pytest.fixture
def gate(new_gate):
    return new_gate()


def field(number, content):
    length = len(content)
    encoded = b""
    while length >= 0x80:
        encoded += bytes([length & 0x7F | 0x80])
        length >>= 7
    return bytes([number << 3 | 2]) + encoded + bytes([length]) + content


def enveloped(message, flags=0):
    return bytes([flags]) + len(message).to_bytes(4) + message


def as_json(**command):
    return json.dumps({"command": command}).encode()


def in_pieces(body, size):
    return [body[at : at + size] for at in range(0, len(body), size)]


def flood(gate, headers):
    """Returns the first refusal."""
    replies = (gate.post(headers=headers) for _ in range(10_000))
    return next(each for each in replies if each.body != b"{}")


def test_a_flood_is_cut_to_the_limit_and_another_player_at_that_address_is_not(new_gate):
    gate = new_gate(gate={"player_rate": 5})
    refusal = flood(gate, {"X-Email": "mallory"})
    assert (refusal.status, refusal.code) == (429, "resource_exhausted")
    assert len(gate.received) >= 5
    assert [gate.post(headers={"X-Email": f"player{number}"}).code for number in range(50)] == ["ok"] * 50
    eventually(lambda: gate.post(headers={"X-Email": "mallory"}).code == "ok")


def test_a_second_of_two_commands_for_each_frame_passes_even_all_at_once(gate):
    assert [gate.post().code for _ in range(120)] == ["ok"] * 120


def test_a_player_is_known_by_the_token_alone_and_it_is_not_kept(new_gate):
    gate = new_gate(gate={"player_rate": 1}, pins={"auth": "https://auth.example.com"})
    disguises = (
        {"Authorization": f"{word} open-sesame", "X-Email": f"mask{number}"}
        for number in range(100)
        for word in ("Bearer", "bEARER ")
    )
    assert any(gate.post(headers=each).status == 429 for each in disguises)
    (row,) = (line for line in gate.proxy._run("show table rates").splitlines() if "key=" in line)
    assert "sesame" not in row
    assert b"sesame".hex() not in row.lower()


def test_each_protocol_gets_the_refusal_in_its_own_form(new_gate):
    gate = new_gate(gate={"player_rate": 1})
    assert flood(gate, GRPC).headers["grpc-status"] == "8"
    stream = flood(gate, {"Content-Type": "application/connect+json"})
    assert (stream.status, stream.body[0]) == (200, 2)
    assert json.loads(stream.body[5:])["error"]["code"] == "resource_exhausted"


@pytest.mark.parametrize("has_length", [True, False])
def test_a_body_may_have_a_mebibyte_and_no_more(gate, has_length):
    def post(size):
        return gate.post(bytes(size) if has_length else in_pieces(bytes(size), 50_000))

    assert [post(size).code for size in (8 * MEBIBYTE, MEBIBYTE + 1)] == ["resource_exhausted"] * 2
    assert post(MEBIBYTE).code == "ok"
    assert max(map(len, gate.received)) == MEBIBYTE
    assert gate.proxy.counts()["gate_limited_requests_total"] == 2


def test_a_compressed_body_passes_only_if_it_cannot_unpack_to_more_than_the_limit(gate):
    bomb = gzip.compress(bytes(8 * MEBIBYTE))
    assert gate.post(bomb, {"Content-Encoding": "gzip"}).code == "resource_exhausted"
    assert gate.post(enveloped(bomb, flags=1), GRPC | {"grpc-encoding": "gzip"}).headers["grpc-status"] == "8"
    assert not any(bomb in each for each in gate.received)
    assert gate.post(gzip.compress(b"{}"), {"Content-Encoding": "gzip"}).code == "ok"
    assert gate.post(enveloped(bytes(5000)), GRPC | {"grpc-encoding": "gzip"}).code == "ok"


def test_both_limits_can_be_turned_off(new_gate):
    gate = new_gate(gate={"player_rate": 0, "max_request_bytes": 0})
    assert gate.post(bytes(2 * MEBIBYTE)).code == gate.post(in_pieces(bytes(2 * MEBIBYTE), 50_000)).code == "ok"


LARGE = 100_000
BLOCKED = {
    "JSON": (as_json(name="buy"), {}),
    "JSON with spaces and escapes": (b'{ "command" :\n {"n\\u0061me" : "b\\u0075y"}}', {}),
    "JSON with the name last": (as_json(payload='\\"}' * LARGE, persona={"id": "a"}, name="buy"), {}),
    "protobuf": (field(1, field(1, b"buy")), PROTOBUF),
    "protobuf with the name last": (field(1, field(4, bytes(LARGE)) + b"\x28\x01" + field(1, b"buy")), PROTOBUF),
    "protobuf with two commands": (field(1, field(1, b"move")) + field(1, field(1, b"buy")), PROTOBUF),
    "protobuf with a padded length": (b"\x0a\x06\x0a\x83\x00buy", PROTOBUF),
    "compressed": (gzip.compress(as_json(name="buy")), {"Content-Encoding": "gzip"}),
    "ten thousand fields first": (b"\x28\x01" * 10_000 + field(1, field(1, b"buy")), PROTOBUF),
}
ALLOWED = {
    "a longer name": (as_json(name="buy-back"), {}),
    "the name in another field": (as_json(name="say", payload="buy", persona={"name": "buy"}), {}),
    "a request inside a string": (as_json(payload='"name":"buy"' * 5000, name="say"), {}),
    "the name in a payload": (field(1, field(4, field(1, b"buy") * 20_000) + field(1, b"say")), PROTOBUF),
    "the name of the reply": (field(1, field(1, b"say")) + field(2, b"buy"), PROTOBUF),
    "gRPC": (enveloped(field(1, field(1, b"say"))), GRPC),
}


def test_a_blocked_command_is_found_however_it_is_written_or_cut_up(new_gate):
    gate = new_gate(gate={"player_rate": 0})
    gate.proxy.set_blocks({"game": ["sell", "buy"]})
    sizes = random.Random(1)
    for cases, code in ((BLOCKED, "permission_denied"), (ALLOWED, "ok")):
        for name, (body, headers) in cases.items():
            size = sizes.randint(1, 3) if len(body) < 1000 else sizes.randint(1000, 9000)
            assert gate.post(body, headers).code == code, name
            assert gate.post(in_pieces(body, size), headers).code == code, name
    assert gate.post(enveloped(field(1, field(1, b"buy"))), GRPC).headers["grpc-status"] == "7"
    assert not {body for body, _ in BLOCKED.values()} & set(gate.received)
    assert {body for body, _ in ALLOWED.values()} <= set(gate.received)


def test_a_block_is_for_one_world_or_for_all_until_it_is_lifted(gate):
    def codes():
        return [gate.post(as_json(name="buy"), instance=each).code for each in ("game", "game-2")]

    gate.proxy.set_blocks({"game-2": ["buy"]})
    assert codes() == ["ok", "permission_denied"]
    gate.proxy.set_blocks({"_all": ["buy"]})
    assert codes() == ["permission_denied"] * 2
    assert gate.post(as_json(name="buy"), method="CardinalService/SendCommandWithReply").status == 403
    gate.proxy.set_blocks({})
    assert codes() == ["ok"] * 2


def test_a_browser_may_read_a_refusal(project, tmp_path):
    project.add_tiers('[web]\nextends = "local"\nrouting.cors = ["https://play.example.com"]')
    with local_gate(tmp_path / "gate", project.plan(tier="web").objects) as gate:
        gate.proxy.set_blocks({"_all": ["buy"]})
        for body in (as_json(name="buy"), bytes(2 * MEBIBYTE)):
            reply = gate.post(body, {"Origin": "https://play.example.com"})
            assert reply.code != "ok"
            assert reply.headers["Access-Control-Allow-Origin"] == "https://play.example.com"


def test_a_stalled_world_has_its_commands_held_and_its_other_requests_passed(gate):
    gate.proxy.route("game", "127.0.0.1", is_stalled=True)
    with ThreadPoolExecutor(2) as pool:
        kept = pool.submit(gate.post, as_json(name="move"))
        blocked_meanwhile = pool.submit(gate.post, as_json(name="buy"))
        eventually(lambda: gate.proxy.counts()["gate_held_requests"] == 2)
        assert gate.post(method="DebugService/Resume").code == gate.post(instance="game-2").code == "ok"
        assert gate.received == [b"{}", b"{}"]
        gate.proxy.set_blocks({"game": ["buy"]})
        gate.proxy.route("game", "127.0.0.1", is_stalled=False)
    assert (kept.result().code, blocked_meanwhile.result().code) == ("ok", "permission_denied")


def test_a_command_that_waits_too_long_for_a_stalled_world_may_be_sent_again(new_gate):
    gate = new_gate(gate={"hold_seconds": 1})
    gate.proxy.route("game", "127.0.0.1", is_stalled=True)
    assert gate.post().code == "unavailable"
    assert not gate.received


@pytest.mark.parametrize("body", [b"{}", [b"{}"]], ids=["with a length", "without"])
def test_the_streams_of_one_world_are_counted_and_ended_apart_from_anothers(gate, body):
    with closing(gate.connect()) as first, closing(gate.connect()) as second:
        first.request("POST", f"/arena/game{API}CardinalService/StartEventStream", body)
        second.request("POST", f"/arena/game-2{API}CardinalService/StartEventStream", body)
        stream, _ = first.getresponse(), second.getresponse()
        assert [gate.proxy.open_streams(each) for each in ("game", "game-2")] == [1, 1]
        gate.proxy.end_streams("game")
        with pytest.raises((IncompleteRead, ConnectionError)):
            stream.read()
        assert [gate.proxy.open_streams(each) for each in ("game", "game-2")] == [0, 1]
