"""Pools, services and settings, as the pods really get them."""

import json
from pathlib import Path

from support.projects import ONE_SHARD
from support.sandbox import eventually
from worldstack import PostgresOptions, namespace_manifest, postgres_manifests
from worldstack.options.postgres import POSTGRES_IMAGE

BUSYBOX = "sandbox.local/busybox:1"


def environment_of(pod):
    """Read from the process itself, since a shard's image has no shell."""
    name = f"HOSTNAME={pod['metadata']['name']}"
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            variables = path.read_text().split("\0")
        except (OSError, UnicodeDecodeError):
            continue
        if name in variables and path.with_name("cmdline").read_text() == "/shard\0":
            return dict(each.split("=", 1) for each in variables if each)
    return None


def test_growing_a_pool_or_changing_one_instance_leaves_the_others_alone(stack):
    stack.up()
    before = stack.pod_uids()
    stack.configure(shards={"game": {"pool_size": 3}})
    stack.up()
    grown = stack.pod_uids()
    assert before.items() < grown.items()

    env = {"DOLLARS": "pa$$word", "COMMAND": "$(CARDINAL_ORG)", "LINES": "a: b\n# c"}
    env |= dict.fromkeys(("WORLD", "INSTANCE", "IMAGE", "NATS"), "the game's")
    stack.configure(shards={"game": {"pool_size": 3}}, instances={"game-2": {"env": env}}, stopped=["game-3"])
    stack.up()
    after = stack.pod_uids()
    assert after.keys() == {"game", "game-2"}
    assert after["game"] == grown["game"]
    assert env.items() <= environment_of(stack.pods()["game-2"]).items()


def test_services_get_their_volume_database_and_health_check_and_go_when_removed(stack, game):
    database = f'''
        [[services]]
        id = "pg"
        image = "{POSTGRES_IMAGE}"
        config_db = true
        volume = "/var/lib/postgresql/data"
    '''
    tool = f'''
        [[services]]
        id = "tool"
        image = "{BUSYBOX}"
        ports = [80, 80]
        env = {{ GREETING = "$HOME" }}
        healthcheck = ["CMD-SHELL", "test $GREETING = '$HOME'"]
    '''
    world = ONE_SHARD.format(project=game)
    stack.project.write("world.toml", world + database + tool)
    stack.configure(services={"tool": {"grace_period": 0}})
    stack.up()
    stack.player().join("ada")
    query = ["exec", f"deployment/{game}-pg-service", "--", "psql", "-U", "postgres", game, "-Atc", "table players"]
    eventually(lambda: stack.kubectl(*query) == "ada|game\n")

    stack.project.write("world.toml", world + database + tool + 'volume = "/data"')
    stack.up()
    stack.kubectl("exec", f"deployment/{game}-tool-service", "--", "touch", "/data/written")

    stack.kubectl("delete", "pod", "--selector=worldstack.dev/service=pg")
    stack.project.write("world.toml", world + database)
    stack.configure()
    stack.up()
    assert stack.kubectl(*query) == "ada|game\n"
    eventually(lambda: "tool" not in stack.kubectl("get", "deployments,services,pvc,pods"))


def test_a_dsn_connects_whatever_its_password_holds(sandbox, game):
    options = PostgresOptions(namespace=game, resources={"requests": {"cpu": "10m"}})
    sandbox.apply(namespace_manifest(game), *postgres_manifests(options, password="a?b@c/d$e%f"))
    sandbox.kubectl("-n", game, "rollout", "status", "statefulset/postgres")
    psql = ["-n", game, "exec", "postgres-0", "--", "psql", "-Atc", "select 1"]

    eventually(lambda: sandbox.kubectl(*psql, options.secret_values("a?b@c/d$e%f")["uri"]) == "1\n")
    sandbox.kubectl(*psql, options.secret_values("wrong")["uri"], status=2)
    sandbox.kubectl("delete", "namespace", game, "--wait=false")


def test_only_an_eviction_policy_of_block_stops_a_drain(stack):
    stack.configure(shards={"game": {"pool_size": 2, "eviction": "avoid"}}, instances={"game-2": {"eviction": "block"}})
    stack.apply()

    def evict(instance, status):
        name = stack.pods()[instance]["metadata"]["name"]
        body = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
        path = f"/api/v1/namespaces/{stack.namespace}/pods/{name}/eviction"
        return stack.run("kubectl", "create", "--raw", path, "-f-", input=body, status=status)

    assert "disruption budget" in evict("game-2", status=1)
    assert "Success" in evict("game", status=0)


def test_a_nats_cluster_serves_a_world_and_a_volume_grows_in_place(new_stack, game):
    stack = new_stack(pins={"nats": "provision"}, provisioned={"nats": {"replicas": 3}})
    stack.up()
    stack.player().join("ada")
    routes = f"/api/v1/namespaces/{stack.namespace}/pods/{game}-nats-0:8222/proxy/routez"
    assert {route["remote_name"] for route in json.loads(stack.kubectl("get", "--raw", routes))["routes"]} == {
        f"{game}-nats-1",
        f"{game}-nats-2",
    }

    replicas = f"/api/v1/namespaces/{stack.namespace}/pods/{game}-nats-0:8222/proxy/jsz?streams=1&config=1"
    streams = json.loads(stack.kubectl("get", "--raw", replicas))["account_details"][0]["stream_detail"]
    kept = next(each["config"] for each in streams if each["name"].endswith("_checkpoints"))
    assert (kept["num_replicas"], kept["max_bytes"]) == (3, (2 << 30) * 9 // 10 // 2)

    def identities():
        return {each["metadata"]["uid"] for each in stack.get("statefulsets,pvc")}

    before = identities()
    stack.configure(provisioned={"nats": {"replicas": 3, "storage_size": "3Gi"}})
    assert "replace" not in stack.pulumi("preview")
    assert identities() == before
