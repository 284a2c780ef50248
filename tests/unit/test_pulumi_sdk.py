"""What worldstack.automation.pulumi assumes of the SDK. tests/cluster/test_pulumi_cli.py does the same for the CLI."""

import inspect
import re
from importlib.metadata import version

import pytest
from pulumi import automation as auto

from support import ROOT
from worldstack import WorldstackError
from worldstack.automation.pulumi import command
from worldstack.automation.pulumi.runtime import OLDEST_CLI
from worldstack.cli.scaffold import write_project


@pytest.mark.parametrize("ours", [command.Pulumi, command.Workspace, command.Stack])
def test_each_method_that_we_replace_is_still_there_with_the_same_parameters(ours):
    added = ("is_self_managed", "printed_by")
    methods = {name: each for name, each in vars(ours).items() if inspect.isfunction(each) and name not in added}
    assert methods
    for name, method in methods.items():
        assert list(inspect.signature(method).parameters) == list(
            inspect.signature(getattr(ours.__base__, name)).parameters
        )


def test_the_private_call_that_runs_a_command_still_takes_its_words_first():
    assert list(inspect.signature(auto.LocalWorkspace._run_pulumi_cmd_sync).parameters)[:2] == ["self", "args"]


@pytest.mark.parametrize("printed", ["v3.237.0", "v4.0.0"])
def test_a_cli_of_another_version_is_refused(tmp_path, monkeypatch, printed):
    program = tmp_path / "pulumi"
    program.write_text(f"#!/bin/sh\necho {printed}\n")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(WorldstackError, match=f"needs Pulumi {OLDEST_CLI}"):
        command.pulumi_command.__wrapped__()


def test_init_pins_the_sdk_and_the_provider_that_the_tests_run(tmp_path):
    write_project(tmp_path, ROOT / "examples/arena/world.toml", "sandbox", github=False)
    pins = dict(re.findall(r"(?m)^(pulumi\S*)==(\S+)$", (tmp_path / "requirements.txt").read_text()))
    assert pins == {name: version(name) for name in ("pulumi", "pulumi-kubernetes")}
    assert f'">={OLDEST_CLI}"' in (tmp_path / "Pulumi.yaml").read_text()
