"""The switches and wording of Pulumi's CLI that worldstack.automation.pulumi leans on.

test_deploying covers the wording of a held lock and PULUMI_SKIP_CHECKPOINTS, and test_refusals secret config.
"""

import os
from unittest.mock import patch

import pytest

from worldstack import WorldstackError
from worldstack.automation.pulumi import engine
from worldstack.automation.pulumi.events import Run
from worldstack.inputs.project import Project
from worldstack.planning.target import Target

PROGRAM = """
import os
import pulumi
from worldstack.automation.pulumi import exchange, runtime

pulumi.log.info(exchange.labelled(exchange.Label.RECEIVED, "yes"))
pulumi.Stash("protected", input="", opts=pulumi.ResourceOptions(protect=True))
pulumi.Stash("spared", input="")
if os.environ.get("IS_SILENT"):
    os.write(2, b"a module is missing\\n")
    os._exit(1)
if os.environ.get("IS_TOO_OLD"):
    runtime.OLDEST_CLI = "3.9999.0"
    try:
        runtime.require_supported_cli()
    except Exception as error:
        raise pulumi.RunError(str(error)) from None
"""


def test_a_failure_gives_only_its_reason_and_destroy_takes_its_switches(stack):
    stack.project.write("__main__.py", PROGRAM)
    stack.init()
    with patch.dict(os.environ, stack.sandbox.env | stack.env):
        target = Target(Project.find(stack.project.root), stack.name)
        opened = engine.open_stack(target.project, stack.name)
        engine.up(opened, target, Run(print), refresh=False)
        with (
            engine.variables(opened, IS_TOO_OLD="1"),
            pytest.raises(WorldstackError, match=r"^worldstack needs Pulumi [^\n]+$"),
        ):
            engine.up(opened, target, Run(print), refresh=False)

        with (
            engine.variables(opened, IS_SILENT="1"),
            pytest.raises(WorldstackError, match="a module is missing") as refusal,
        ):
            engine.preview(opened, target, Run(print), refresh=False)
        assert '"steps"' not in str(refusal.value)

        (spared,) = [each["urn"] for each in engine.resources(opened) if each["urn"].endswith("::spared")]
        engine.destroy(opened, print, ignore_protect=True, exclude=[spared])
        assert [each["urn"] for each in engine.resources(opened) if "Stash" in each["type"]] == [spared]
