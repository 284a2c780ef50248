"""What we write, judged by the programs that will read it."""

import runpy
from contextlib import suppress

import pytest
import tomli
import yaml
from hypothesis import HealthCheck, assume, given, settings
from pydantic import TypeAdapter, ValidationError

from support import ROOT, sample_size
from support.objects import by_key
from support.projects import ONE_SHARD
from support.settings import schedules, stack_settings, tolerations, words
from support.waiting import eventually
from support.worlds import world_documents
from worldstack import ManifestOptions, WorldstackError, manifests, namespace_manifest
from worldstack.cluster.api.client import ApiError
from worldstack.cluster.apply.ownership import dry_run_payload
from worldstack.errors import warnings_to
from worldstack.field_paths import children, leaves, parse_path, value_at, with_value
from worldstack.k8s.objects.api_types import SCHEMA_FILE
from worldstack.k8s.objects.pods import pod_spec_path
from worldstack.options.pods import Toleration
from worldstack.options.schedules import Schedule
from worldstack.options.values import LabelValue, ObjectName
from worldstack.world import parse_world
from worldstack.yaml_text import to_yaml

WITH_VOLUME = (
    ONE_SHARD.format(project="arena") + '[[services]]\nid = "files"\nimage = "files:1"\nvolume = "/data"\ndb = true'
)


def test_any_accepted_world_passes_the_api_servers_strict_validation(sandbox, game):
    sandbox.apply(namespace_manifest(game))

    @settings(derandomize=True, max_examples=sample_size(8, 25), deadline=None, database=None)
    @given(world_documents)
    def check(document):
        try:
            world = parse_world(document, "world.toml")
        except WorldstackError:
            assume(False)
        images = {shard.id: "game:1" for shard in world.shards}
        options = {"nats_url": "nats://nats", "auth_mode": "dev", "routing": {"host": "play.example"}}
        objects = manifests(world, ManifestOptions(namespace=game, images=images, **options))
        flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        assert len(sandbox.apply(*objects, flags=flags).splitlines()) == len(objects)

    check()


def test_the_workflows_are_clean_under_actionlint_and_put_no_expression_in_a_shell_line(sandbox, tmp_path):
    (tmp_path / "world.toml").write_text(ONE_SHARD.format(project="rampage"))
    deploy = tmp_path / "deploy it"
    deploy.mkdir()
    sandbox.run("git", "init", "--quiet", tmp_path)
    sandbox.run("worldstack", "init", "--github", "--world=../world.toml", cwd=deploy)

    assert sandbox.run("actionlint", cwd=tmp_path) == ""
    files = [yaml.safe_load(path.read_text()) for path in (tmp_path / ".github").rglob("*.yml")]
    lines = [value for each in files for path, value in leaves(each) if path[-1] == "run"]
    assert (len(files), [line for line in lines if "${{" in line]) == (5, [])


def test_the_schema_that_patches_merge_by_is_the_api_servers(sandbox):
    condensed = runpy.run_path(ROOT / "sandbox/api_schema.py")["condensed"]
    assert condensed(sandbox.cluster.read) == SCHEMA_FILE.read_text(), "run: python sandbox/api_schema.py"


def refusal(sandbox, manifest):
    try:
        sandbox.cluster.apply(dry_run_payload(manifest, None), "tests", dryRun="All", fieldValidation="Strict")
    except ApiError as error:
        return str(error)
    return None


def seeded(examples):
    return settings(
        derandomize=True, max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


def test_whatever_settings_render_accepts_the_api_server_accepts(sandbox, project, game):
    sandbox.apply(namespace_manifest(game))
    project.write("world.toml", WITH_VOLUME)
    admitted = set()

    @seeded(sample_size(50, 150))
    @given(stack_settings)
    def check(config):
        with suppress(WorldstackError), warnings_to(str):
            for each in project.plan(tier="local", namespace=game, **config).objects[1:]:
                if str(each) not in admitted:
                    assert refusal(sandbox, each) is None
                    admitted.add(str(each))

    check()
    assert len(admitted) > sample_size(30, 100)


@pytest.mark.parametrize(
    ("kind", "values", "path"),
    [
        (Schedule, schedules, "spec.schedule"),
        (LabelValue, words, "metadata.labels.team"),
        (ObjectName, words.filter(bool), "**.serviceAccountName"),
        (Toleration, tolerations, "**.tolerations[0]"),
    ],
)
def test_we_refuse_a_value_exactly_when_the_api_server_does(sandbox, project, game, kind, values, path):
    sandbox.apply(namespace_manifest(game))
    job = by_key(project.plan(tier="local", namespace=game).objects)["CronJob/arena-checkpoints"]
    steps = parse_path(path.replace("**", ".".join(pod_spec_path(job))))
    adapter = TypeAdapter(kind)
    verdicts = set()
    job = with_value(job, (*pod_spec_path(job), "tolerations"), [{"operator": "Exists"}])

    @seeded(sample_size(60, 150))
    @given(values)
    def check(value):
        try:
            adapter.validate_python(value)
            ours = None
        except ValidationError as error:
            ours = str(error)
        theirs = refusal(sandbox, with_value(job, steps, value))
        assert bool(ours) == bool(theirs), (ours, theirs)
        verdicts.add(bool(ours))

    check()
    assert verdicts == {True, False}


@pytest.mark.parametrize("tier", tomli.loads((ROOT / "stacks/tiers.toml").read_text()))
def test_every_tier_passes_kube_linter_and_the_restricted_level(sandbox, project, game, tier):
    project.write("world.toml", WITH_VOLUME)
    objects = project.plan(tier=tier, tag="1", namespace=game).objects
    project.write("rendered.yaml", to_yaml(objects))
    sandbox.run("kube-linter", "lint", f"--config={ROOT}/tests/kube-linter.yaml", project.root / "rendered.yaml")
    sandbox.apply(objects[0], *(each for each in objects if each["kind"] == "ServiceAccount"))
    eventually(lambda: sandbox.kubectl("--namespace", game, "get", "serviceaccount/default"))
    templates = [
        value_at(each, pod_spec_path(each)[:-1])
        for each in objects
        if value_at(each, (*pod_spec_path(each), "containers"))
    ]
    for template in templates:  # The level is enforced on pods alone.
        spec = {"volumes": []} | template["spec"]
        if "data" not in children(spec["volumes"]):
            spec["volumes"].append({"name": "data", "emptyDir": {}})
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial", "namespace": game}, "spec": spec}
        assert refusal(sandbox, pod) is None
        for each in [*spec.get("initContainers", []), *spec["containers"]]:
            is_bounded = each["securityContext"]["readOnlyRootFilesystem"] and each["resources"]["limits"]["memory"]
            assert each["resources"]["requests"]["cpu"]
            assert each["name"] == "service" or is_bounded
    assert objects[0]["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    assert len(templates) > 3


def test_the_repositorys_own_workflow_is_clean_under_actionlint(sandbox):
    assert sandbox.run("actionlint", *ROOT.glob(".github/workflows/*.yml"), cwd=ROOT) == ""
