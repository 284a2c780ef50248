"""Losing the volumes, the namespace or the cluster. Each case ends with the players counted."""

import base64
import json
import re
import shutil
import tempfile
from datetime import UTC, datetime

import pytest

from support import ROOT
from support.disasters import BACKUPS, STORE, await_save, backups, delete_volume, run_job
from support.docs import examples
from support.faults import delete_pod
from support.players import Player
from support.sandbox import Sandbox, eventually, free_ports
from worldstack.options.postgres import POSTGRES_IMAGE

FILES = '[[services]]\nid = "files"\nimage = "sandbox.local/busybox:1"\nvolume = "/data"\n'
CONFIG_DB = (
    f'[[services]]\nid = "pg"\nimage = "{POSTGRES_IMAGE}"\nconfig_db = true\nvolume = "/var/lib/postgresql/data"\n'
)


def with_service(stack, text):
    stack.project.write("world.toml", (stack.project.root / "world.toml").read_text() + text)


def rows(stack, game, pod="statefulset/{}-db"):
    return stack.kubectl(
        "exec", pod.format(game), "--", "psql", "-U", "postgres", game, "-Atc", "select name from players"
    ).split()


@pytest.mark.long
def test_up_alone_brings_back_a_deleted_namespace_and_deleted_volumes(new_stack, game):
    stack = new_stack(
        tier=BACKUPS, pins={"nats": "provision", "db": "provision"}, services={"files": {"grace_period": 0}}
    )
    with_service(stack, FILES)
    stack.up()
    (player := stack.player()).join("ada")
    files = ["exec", f"deployment/{game}-files-service", "--", "sh", "-c"]
    stack.kubectl(*files, "mkdir /data/maps; echo hills >/data/maps/one")
    await_save(stack, player)
    backup = stack.worldstack("snapshot backup", stderr=-1).strip()
    assert [each["id"] for each in backups(stack)] == [backup]

    stack.sandbox.kubectl("delete", "namespace", stack.namespace)
    log = stack.worldstack("up", "--yes")
    assert re.search("(?s)gone from the cluster.*comes back from the last backup.*is retained", log), log
    assert (eventually(player.players), rows(stack, game)) == (["ada"], ["ada"])
    assert stack.kubectl(*files, "cat /data/maps/one") == "hills\n"

    player.join("grace")
    running = stack.pod_uids()["game"]
    for helper in ("nats", "db"):
        delete_volume(stack, f"{game}-{helper}")
    stack.worldstack("up", "--yes")
    assert (rows(stack, game), stack.pod_uids()["game"]) == (["ada"], running)
    eventually(lambda: json.loads(stack.worldstack("status", "--format=json", stderr=-1))["workloads"][0]["tick"])
    delete_pod(stack)
    player.expect("ada", "grace")  # It ran all the while, so it is not the backup's.

    assert "is retained" in (log := stack.worldstack("destroy", "--yes"))
    assert "stay in their store" in log


@pytest.mark.long
def test_worlds_and_a_games_own_database_go_back_and_are_forked_together(new_stack, game):
    stack, copy = new_stack(tier=BACKUPS), new_stack("copy", pins={"nats": "provision"})
    with_service(stack, CONFIG_DB)
    stack.up()
    copy.up()
    pod = "deployment/{}-pg-service"
    (player := stack.player()).join("ada")
    await_save(stack, player)
    backup = stack.worldstack("snapshot backup", stderr=-1).strip()
    player.join("grace")
    delete_pod(stack)
    player.expect("ada", "grace")

    log = stack.worldstack("snapshot restore", f"--to={datetime.now(UTC).isoformat()}", "--yes")
    assert re.search(f"(?s)The database stays as it is now.*use --from {backup}", log), log
    copy.worldstack("snapshot fork", "--from=test", "--with-database", "--yes")
    assert (eventually(copy.player().players), rows(copy, game, pod)) == (["ada", "grace"],) * 2
    copy.worldstack("snapshot fork", "--from=test", "--backup=latest", "--with-database", "--yes")
    assert (eventually(copy.player().players), rows(copy, game, pod)) == (["ada"],) * 2
    stack.worldstack("snapshot restore", f"--from={backup}", "--yes")
    assert (eventually(player.players), rows(stack, game, pod)) == (["ada"],) * 2

    stack.kubectl("delete", f"pvc/{game}-pg-service", pod.format(game))
    stack.worldstack("up", "--yes")
    assert rows(stack, game, pod) == ["ada"]
    assert run_job(stack, f"{game}-backup-drill", "drill")[0]


@pytest.mark.long
def test_losing_the_nats_server_that_holds_its_bucket_costs_a_running_world_nothing(new_stack, sandbox, game):
    stack = new_stack(pins={"nats": "provision"}, provisioned={"nats": {"replicas": 3}})
    stack.apply()
    (player := stack.player()).join("ada")
    url = base64.b64decode(stack.get("secret", f"{game}-nats")["data"]["url"]).decode()

    def stream():
        return json.loads(
            sandbox.nats(f"--server={url}", "stream", "info", f"OBJ_studio_{game}_game_snapshot", "--json")
        )

    holder = stack.get("pod", eventually(stream)["cluster"]["leader"])
    stack.kubectl("delete", "--wait=false", f"pvc/data-{holder['metadata']['name']}")
    stack.kubectl("delete", "--grace-period=1", "pod", holder["metadata"]["name"])
    player.join("grace")
    eventually(
        lambda: (found := stream())["cluster"]["leader"] != holder["metadata"]["name"] and found["state"]["messages"]
    )
    sandbox.kill(stack.pods()["game"])
    eventually(lambda: stack.pods()["game"]["status"]["containerStatuses"][0]["restartCount"])
    player.expect("ada", "grace")


@pytest.mark.long
def test_the_manual_leads_from_a_new_cluster_with_no_state_to_players_playing(
    new_stack, sandbox, project, game, request
):
    tier = f'backups = {{ store = "{STORE}", key.pulumi_secret = "backup_key" }}'
    stack = new_stack("production", tier=tier, pins={"nats": "provision"})
    stack.secrets_provider = "passphrase"
    stack.pulumi("config", "set", "--secret", "--path", "worldstack:secrets.backup_key", "sesame")
    stack.up()
    stack.player().join("ada")
    await_save(stack, stack.player())
    stack.worldstack("snapshot backup")

    folder = tempfile.mkdtemp(prefix="worldstack-")
    request.addfinalizer(lambda: shutil.rmtree(folder))
    new = Sandbox(folder, free_ports(3), with_crds=False)
    new.env |= {name: sandbox.env[name] for name in ("PYTHONPATH", "TEST_PIP_LIST")}
    new.env["BACKUPS"] = str(sandbox.folder / "backups")
    request.addfinalizer(lambda: new.control("down"))
    new.control("up")
    sandbox.ctr("images", "export", image := f"{folder}/game.tar", "test.local/game:v1")
    new.run(ROOT / "sandbox/cluster.sh", "load", folder, image)
    shutil.rmtree(project.root / "state")
    (project.root / "state").mkdir()

    (script,) = examples("sh", having="pulumi stack init production\nworldstack up")
    new.run(
        "sh",
        "-ec",
        script.replace("worldstack up production", "worldstack up production --yes"),
        cwd=project.root,
        env=stack.env,
    )
    assert eventually(Player(f"http://{game}.production.test:{new.web_port}/{game}/game", game, "game").players) == [
        "ada"
    ]
