"""Idle worlds give up their pods, and nobody notices."""

from support.faults import loss_marks
from support.shards import add_lobby, announced
from support.waiting import eventually

SLEEPY = {"sleep_after": "5s"}


def await_sleep(stack, *instances):
    def are_asleep():
        pods = stack.sandbox.cluster.find("v1", "Pod", stack.namespace, "worldstack.dev/instance")
        return not {pod["metadata"]["labels"]["worldstack.dev/instance"] for pod in pods} & set(instances)

    eventually(are_asleep)


def states(stack):
    return {row["name"]: row["state"] for row in stack.report("status")["workloads"]}


def test_a_request_wakes_a_sleeper_and_its_command_wakes_another(new_stack):
    stack = new_stack(shards={"*": SLEEPY})
    add_lobby(stack)
    stack.apply()
    game = stack.player()
    game.join("ada")
    await_sleep(stack, "game", "lobby")
    assert states(stack) == {"game": "asleep", "lobby": "asleep"}

    game.send_once("join", "bob")
    eventually(lambda: stack.uids_of("lobby"))
    eventually(lambda: announced(stack) == ["ada", "bob"])
    game.expect("ada", "bob")
    assert not loss_marks(stack)
