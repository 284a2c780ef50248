"""A game whose `game` shard tells its `lobby` of each player who joins."""

from contextlib import contextmanager

from support.load import under_load
from support.waiting import eventually
from worldstack.k8s.objects.common import INSTANCE_LABEL


def add_lobby(stack):
    stack.project.replace("world.toml", 'id = "game"\n', 'id = "game"\n[[shards]]\nid = "lobby"\n')


def announced(stack):
    return [each.decode().split()[0] for each in stack.player("lobby").values("message")]


@contextmanager
def joining(stack, players=2):
    """Gives the players' outcome. Afterwards its `missed` has those whom the lobby has not heard of.

    The lobby must have heard of the others once each, and in the order in which they joined.
    """
    game = stack.player()
    with under_load(game, players) as outcome:
        yield outcome
    joined = game.players()
    eventually(lambda: joined[-1] in announced(stack))
    heard = announced(stack)
    outcome.missed = [name for name in outcome.acknowledged if name not in heard]
    assert heard == [name for name in joined if name in heard]


def shard_commands(stack, **options):
    return stack.report("status", **options)["traffic"]["shard_commands"]


def with_pods(stack):
    """The instances that have one, even if it is being deleted."""
    pods = stack.sandbox.cluster.find("v1", "Pod", stack.namespace, INSTANCE_LABEL)
    return {pod["metadata"]["labels"][INSTANCE_LABEL] for pod in pods}


def await_awake(stack, *instances):
    """Waits until all the others sleep."""
    eventually(lambda: with_pods(stack) == set(instances))
