"""Worlds on a node that is killed, frozen, cut off or drained."""

import pytest

from support import ROOT
from support.disasters import another_node, await_save, deploy_on, lose_node, troubles
from support.faults import delete_pod, saved_ticks
from support.load import NO_FAULTS, under_load
from support.sandbox import eventually

# With three nodes lost of four, Kubernetes would take the fault to be its own, and move nothing.
ONE_AT_A_TIME = pytest.mark.xdist_group("nodes")


@pytest.fixture
def node(sandbox, game):
    with another_node(sandbox, game) as both:
        yield both


@pytest.mark.long
@ONE_AT_A_TIME
def test_a_drain_fails_nothing_and_a_killed_nodes_world_moves_by_itself(node, new_stack, sandbox, game):
    fault, pods = node
    deploy_on(stack := new_stack(tier="gate.replicas = 2", pods=pods, gate=True), game)
    with under_load(player := stack.player(), players=3) as outcome:
        sandbox.kubectl("drain", game, "--delete-emptydir-data", "--timeout=120s")
    assert outcome.faults == NO_FAULTS

    sandbox.kubectl("uncordon", game)
    deploy_on(stack, game)
    player.join("ada")
    before = player.players()
    lose_node(stack, player, game, lambda: fault("kill"))
    player.expect(*before)
    assert [(each["subject"], each["remedy"]) for each in troubles(stack)][:1] == [
        (f"node {game}", f"kubectl --context sandbox delete node {game}")
    ]


@pytest.mark.long
@pytest.mark.parametrize(("loss", "comeback"), [pytest.param("freeze", "thaw", marks=ONE_AT_A_TIME), ("cut", "heal")])
def test_a_node_that_comes_back_brings_no_stale_world_with_it(node, new_stack, sandbox, game, loss, comeback):
    fault, pods = node
    deploy_on(stack := new_stack(pods=pods, gate=True), game)
    (player := stack.player()).join("ada")
    stale = stack.pods()["game"]
    lose_node(stack, player, game, lambda: fault(loss))
    player.join("grace")
    await_save(stack, player)

    with saved_ticks(stack, game) as ticks:
        fault(comeback)
        url = f"http://{stale['status']['podIP']}:8080/worldengine.cardinal.v1.DebugService/GetState"
        if loss == "cut":  # A frozen engine runs for a tenth of a second before it is paused. The router has left it.
            sandbox.run(
                ROOT / "sandbox/cluster.sh", "run", sandbox.folder, "curl", "-sf", "-m5", "-d{}", url, status=None
            )
        eventually(lambda: player.players() == ["ada", "grace"] and len(stack.get("pods")) == 2)
        await_save(stack, player)
    assert ticks == sorted(ticks)
    delete_pod(stack)
    player.expect("ada", "grace")


def test_a_node_that_is_not_there_or_not_a_name_is_refused(sandbox):
    for words, problem in [
        ("kill nobody", "has no node"),
        ("add ../x", "not a node's name"),
        ("kill node", "control plane"),
    ]:
        assert problem in sandbox.run(ROOT / "dev", "node", *words.split(), status=2)
