"""From a commit to production, by the workflows that `init --github` writes."""

import json
import re
import subprocess

import pytest
import yaml

from support.github import Runner, github_api
from support.players import Player


def viewers_kubeconfig(sandbox, namespace):
    def kubectl(*arguments):
        return sandbox.kubectl("--namespace", namespace, "create", *arguments)

    kubectl("serviceaccount", "viewer")
    kubectl("rolebinding", "viewer", "--clusterrole=view", f"--serviceaccount={namespace}:viewer")
    config = yaml.safe_load((sandbox.folder / "kubeconfig").read_text())
    config["users"][0]["user"]["token"] = kubectl("token", "viewer").strip()
    return json.dumps(config)


@pytest.mark.before_release
@pytest.mark.long
def test_a_pull_request_is_built_previewed_merged_and_promoted(sandbox, game, repository, vault, tmp_path):
    run, work, origin = repository.run, repository.root, tmp_path / "origin.git"

    def push(branch):
        run("git", "add", ".")
        run("git", "-c", "user.name=ada", "-c", "user.email=ada@example.com", "commit", "--allow-empty", "-qm", "-")
        run("git", "push", "--quiet", origin, f"HEAD:refs/heads/{branch}")

    def pods(stack):
        found = sandbox.cluster.find("v1", "Pod", f"{game}-{stack}", "worldstack.dev/instance")
        return {
            each["metadata"]["labels"]["worldstack.dev/instance"]: (
                each["spec"]["containers"][0]["image"],
                each["metadata"]["uid"],
            )
            for each in found
            if "deletionTimestamp" not in each["metadata"]
        }

    run("git", "init", "--quiet", "--bare", origin)
    run("git", "init", "--quiet", "--initial-branch=main")
    run("worldstack", "init", "--github")
    run("pulumi", "stack", "init", "staging", f"--secrets-provider={vault}")
    (tmp_path / "production").mkdir()
    production = {"PULUMI_BACKEND_URL": f"file://{tmp_path}/production", "PULUMI_CONFIG_PASSPHRASE": "its own"}
    sandbox.run("pulumi", "stack", "init", "production", cwd=work, env=production)
    push("main")
    assert "does not exist. Push it" in run("worldstack", "up", "staging", "--tag=nothing", "--yes", status=2)

    context = {
        "vars.PULUMI_BACKEND_URL": repository.variables["PULUMI_BACKEND_URL"],
        "secrets.KUBECONFIG": (sandbox.folder / "kubeconfig").read_text(),
        "secrets.DOCKER_CONFIG_JSON": repository.login.read_text(),
        "secrets.PULUMI_ACCESS_TOKEN": "",
        "secrets.PULUMI_CONFIG_PASSPHRASE": "",
        "secrets.VIEW_ONLY_KUBECONFIG": viewers_kubeconfig(sandbox, f"{game}-production"),
        "github.token": "token",
        "github.head_ref": "louder",
        "github.event.number": "7",
        "github.event.pull_request.user.login": "ada",
    }
    approved = {
        "vars.PRODUCTION_PULUMI_BACKEND_URL": production["PULUMI_BACKEND_URL"],
        "secrets.PRODUCTION_PULUMI_ACCESS_TOKEN": "",
        "secrets.PRODUCTION_PULUMI_CONFIG_PASSPHRASE": production["PULUMI_CONFIG_PASSPHRASE"],
        "secrets.PRODUCTION_KUBECONFIG": context["secrets.KUBECONFIG"],
    }
    with github_api(tmp_path / "gh") as (gh, comments):
        given = gh | {"KUBECONFIG": "/nowhere", "GITHUB_REPOSITORY": "studio/game", "GITHUB_ACTOR": "ada"}
        runner = Runner(sandbox, origin, given, context)
        runner.job("deploy", "staging", "main")
        before = pods("staging")

        lobby = work / "shards/lobby/main.go"
        lobby.write_text(lobby.read_text() + '\nfunc init() { println("louder") }\n')
        push("louder")
        runner.job("pull-request", "build", "louder")
        for job in ("staging-preview", "production-diff", "staging-preview"):
            runner.job("pull-request", job, "louder")
        assert [each.split()[1] for each in comments.values()] == ["worldstack:staging", "worldstack:production"]
        assert re.findall(r"shard (\w+) will restart", comments[1]) == ["lobby"]
        assert "+ shard game will start" in comments[2]
        assert f"Secret/{game}-nats" in comments[2]
        assert f"{game}.pr-7.test" in runner.job("pull-request", "environment", "louder")
        tried = pods("pr-7")

        push("main")
        runner.job("pull-request", "teardown", "main")
        runner.job("deploy", "staging", "main")
        after = pods("staging")
        assert (after["game"], after["lobby"][0]) == (before["game"], tried["lobby"][0])
        assert after["lobby"][0] != before["lobby"][0]
        assert "runs tag" in run("worldstack", "promote", "staging", "production", "--tag=old", "--yes", status=2)
        runner.job("deploy", "production", "main", **approved)

    images = {name: image for name, (image, _) in after.items()}
    assert {name: image for name, (image, _) in pods("production").items()} == images
    Player(f"http://{game}.production.test:{sandbox.web_port}/{game}/game", game, "game").join("ada")
    run("git", "pull", "--quiet", origin, "main")
    assert images["lobby"] in (work / "stacks/Pulumi.production.yaml").read_text()
    run("pulumi", "preview", "--stack=staging", "--expect-no-changes")
    other_tag = ["worldstack", "preview", "production", "--tag=other"]
    assert "does not follow tag other" in sandbox.run(*other_tag, cwd=work, env=repository.variables | production)
    listed = json.loads(run("worldstack", "env", "list", "--all", "--format=json", stderr=subprocess.PIPE))
    (retired,) = (each for each in listed if each["retired"])
    assert (retired["stack"], retired["state"], retired["reason"]) == ("pr-7", "retired", "its pull request was closed")


@pytest.mark.before_release
def test_the_first_tag_that_is_given_restarts_no_shard_whose_digest_is_the_same(sandbox, game, repository):
    def pods():
        return sandbox.kubectl(f"--namespace={game}-staging", "get", "pods", "-lworldstack.dev/instance", "-oname")

    run = repository.run
    # If another test had loaded the same image into the node, the pods would show the digest of that archive.
    for shard in ("game", "lobby"):
        own_code = f'package main\n\nfunc init() {{ println("{game}") }}\n'
        (repository.root / "shards" / shard / "own.go").write_text(own_code)
    config = {"config": {"worldstack:stack": {"tier": "staging", "tag": "first"}}}
    (repository.root / "stacks/Pulumi.staging.yaml").write_text(yaml.safe_dump(config))
    run("worldstack", "init")
    run("pulumi", "stack", "init", "staging")
    for tag in ("first", "second"):
        run("worldstack", "build", "staging", "--push", f"--tag={tag}")
    run("worldstack", "up", "staging", "--yes")
    before = pods()

    assert "will restart" not in run("worldstack", "up", "staging", "--tag=second", "--yes")

    assert pods() == before
    assert len(before.split()) == 2
