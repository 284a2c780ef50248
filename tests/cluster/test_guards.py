"""What plain `pulumi up` and `pulumi destroy` refuse, and how they change a running game."""

from support.players import Player
from support.projects import ONE_SHARD
from support.sandbox import eventually

PROTECTED = 'protected = true\ndebug = false\nreferences.auth = "http://nats.platform:8222"'


def test_a_protected_stack_needs_consent_to_shrink_or_be_destroyed(new_stack):
    stack = new_stack(tier=PROTECTED, shards={"game": {"pool_size": 2}})
    stack.up()
    before = stack.pod_uids()

    stack.configure(shards={})
    assert "retire: [game-2]" in stack.up(status=None)
    log = stack.pulumi("destroy", "--yes", "--skip-preview", status=None)
    assert "ends all of its worlds" in log
    assert "--ignore-protect" in log
    assert stack.pod_uids() == before

    assert "is protected. Name the instance" in stack.worldstack("snapshot reset", "--yes", status=2)

    stack.configure(shards={}, retire=["game-2"])
    stack.up()
    eventually(lambda: stack.pod_uids() == {"game": before["game"]})
    stack.pulumi("destroy", "--yes", "--skip-preview", "--ignore-protect")
    assert stack.namespace not in stack.kubectl("get", "namespaces")


def test_a_stack_without_a_record_is_not_taken_for_a_new_one(new_stack):
    stack = new_stack(shards={"game": {"pool_size": 2}}, stopped=["game", "game-2"])
    stack.apply()
    stack.configure(shards={}, stopped=["game"])
    log = stack.up(status=None)
    assert ("The stack's record is missing" in log, "retire: [game-2]" in log) == (True, True)


def test_a_change_that_would_start_a_world_empty_is_refused_until_it_is_named(stack, game):
    # The first run fails at its second instance, so the first has players and the stack has no record.
    stack.configure(shards={"game": {"pool_size": 2}}, instances={"game-2": {"entrypoint": ["/no-such-program"]}})
    stack.up(status=None)
    stack.configure()
    stack.player().join("ada")
    stack.project.write("world.toml", ONE_SHARD.format(project=game).replace("studio", "publisher"))
    assert 'organization from "studio" to "publisher" would start the world of game empty' in stack.pulumi(
        "preview", status=None
    )
    stack.player().expect("ada")

    stack.configure(retire=["game"])
    stack.up()
    Player(stack.outputs()["urls"]["game"], game, "game", "publisher").expect()
    stack.configure(retire=["game"], pins={"nats": "provision"})
    assert "for an earlier change" in stack.up(status=None)


def test_an_unpullable_image_stops_no_world_and_a_bad_one_is_tried_only_on_the_first(new_stack):
    stack = new_stack(shards={"game": {"pool_size": 3}})
    stack.up()
    before = stack.pod_uids()

    stack.configure(tag="mistyped")
    assert "was left running as it is, because a trial pod cannot pull its image" in stack.up(status=None)
    assert stack.pod_uids() == before

    stack.configure(shards={"game": {"pool_size": 3, "entrypoint": ["/no-such-program"]}})
    assert "/no-such-program: not found" in stack.up(status=None)
    pods = [pod["metadata"] for pod in stack.get("pods", "--selector=worldstack.dev/instance")]
    assert set(before.values()) < {pod["uid"] for pod in pods}
    assert [pod["labels"]["worldstack.dev/instance"] for pod in pods if pod["uid"] not in before.values()] == ["game"]

    stack.configure(tag="v2")
    stack.kill_midway(
        "pulumi", "up", "--stack=test", "--yes", "--skip-preview", "--non-interactive", at="-game-shard updated"
    )
    stack.pulumi("cancel", "--yes")
    stack.up()
    assert {pod["spec"]["containers"][0]["image"] for pod in stack.pods().values()} == {"test.local/game:v2"}


def test_worlds_move_from_the_official_chart_and_back_and_never_have_two_writers(new_stack, sandbox, game):
    stack, labels = new_stack(), {"cardinal.argus.gg/instance": "game", "app": game}
    variables = {
        "CARDINAL_SHARD_ID": "game",
        "CARDINAL_ORG": "studio",
        "CARDINAL_PROJECT": game,
        "CARDINAL_REGION": "us-west1",
        "CARDINAL_SNAPSHOT_STORAGE_TYPE": "JETSTREAM",
        "CARDINAL_SNAPSHOT_RATE": "10",
        "CARDINAL_DEBUG": "true",
        "NATS_URL": "nats://nats:4222",
    }
    shard = {
        "name": "shard",
        "image": "test.local/game:v1",
        "env": [{"name": name, "value": value} for name, value in variables.items()],
    }
    metadata = {"name": f"{game}-dpl", "namespace": "platform", "labels": labels}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [shard]}},
    }
    sandbox.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    sandbox.kubectl("-n", "platform", "expose", "deployment", f"{game}-dpl", "--port=8080")
    sandbox.kubectl("-n", "platform", "create", "ingress", game, f"--rule=chart.{game}.test/*={game}-dpl:8080")
    old = Player(f"http://chart.{game}.test:{sandbox.web_port}", game, "game")
    old.join("ada")

    def scale_chart(replicas):
        sandbox.kubectl("-n", "platform", "scale", f"deployment/{game}-dpl", f"--replicas={replicas}")

    assert "game: already run by the official chart in namespace platform" in stack.up(status=None)
    stack.apply(wait=False)  # Argo CD makes no such check, and the chart's pod holds no lease.
    eventually(lambda: "or that has none" in stack.worldstack("status", status=1))
    scale_chart(0)
    sandbox.kubectl("-n", "platform", "wait", "--for=delete", "pod", f"--selector=app={game}")
    stack.up()
    stack.player().join("grace")
    stack.player().expect("ada", "grace")
    assert f"already run by {game}.test" in new_stack("twin").up(status=None)

    stack.configure(stopped=["game"])
    stack.up()
    scale_chart(1)
    old.expect("ada", "grace")
    scale_chart(0)
