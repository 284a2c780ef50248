"""Leaving the instances that have not changed out of a large stack's run.

Pulumi spends as long on an unchanged resource as on a changed one. So a preview runs on a copy of the state that lacks
those, and an update excludes them. The same program runs, and checks and awaits the whole plan. It only does not
register them. In any doubt there is no shortcut.
"""

import ast
import os
from typing import Any, NamedTuple

from worldstack.automation.pulumi import deferred_state, engine
from worldstack.automation.pulumi.command import Stack
from worldstack.automation.pulumi.events import Run, pulumi_errors
from worldstack.automation.pulumi.state import ExportedState
from worldstack.errors import WorldstackError, collected_warnings, counted
from worldstack.files import read_yaml
from worldstack.history.unchanged import Delivered, plan_digest, unchanged_objects
from worldstack.inputs.project import Project
from worldstack.inputs.request import LeftOut
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.planning.description import given_tag_map, read_given_tag
from worldstack.planning.plan import Plan, plan
from worldstack.planning.target import Target

_FEWEST_INSTANCES = 20
_PLAIN_PROGRAM = ["import pulumi", "from worldstack.components import program", "pulumi.run(program)"]


class _Shortcut(NamedTuple):
    left_out: LeftOut
    objects: list[Manifest]


def preview_changed(stack: Stack, target: Target, run: Run) -> LeftOut | None:
    """Fills `run` as a whole preview would, and returns what it left out. After None, `run` is of no use."""
    try:
        if not _may_have_shortcut(stack, target):
            return None
        state = ExportedState(stack)
        shortcut = _find(state, target)
        if not shortcut:
            return None
        with state.copy_without(set(shortcut.left_out.urns), stack, target.project.name):
            engine.preview(stack, target.with_request(left_out=shortcut.left_out), run, refresh=False)
    except WorldstackError:  # The whole preview then says what is wrong, if anything is.
        return None
    run.existing += shortcut.objects
    return shortcut.left_out


def update_changed(stack: Stack, target: Target, left_out: LeftOut, run: Run) -> dict[str, Any]:
    """Deploy, and return the outputs. `left_out` is from a preview in which resources were only updated."""
    run.report(f"Skipping {counted(len(left_out.keys), 'unchanged object')}")
    try:
        return engine.up(stack, target.with_request(left_out=left_out), run, refresh=False)
    except WorldstackError as error:
        if not run.needs_all:
            raise
        run.report(str(error))
    # The preview no longer shows that this run makes no volume or password.
    with engine.variables(stack, **{engine.SKIP_CHECKPOINTS: "false"}):
        return engine.up(stack, target, run.afresh(), refresh=False)


def _may_have_shortcut(stack: Stack, target: Target) -> bool:
    if len(target.plan.world.instances) < _FEWEST_INSTANCES or deferred_state.is_stale(stack):
        return False
    if any(reference.stack for reference in target.plan.references.values()):  # The copy would lack that stack.
        return False
    if any(name.startswith("PULUMI_OPTION_") for name in os.environ):  # It may ask for a refresh, or a policy pack.
        return False
    # A program's own transforms, and Pulumi Cloud's policy packs, must see every resource.
    with pulumi_errors():
        return _has_plain_program(target.project) and stack.workspace.is_self_managed()


def _has_plain_program(project: Project) -> bool:
    if read_yaml(project.root / "Pulumi.yaml").keys() & {"main", "options", "plugins"}:
        return False
    try:
        module = ast.parse((project.root / "__main__.py").read_bytes())
    except (OSError, SyntaxError):
        return False
    statements = module.body[1:] if ast.get_docstring(module) else module.body
    return [ast.unparse(each) for each in statements] == _PLAIN_PROGRAM


def _find(state: ExportedState, target: Target) -> _Shortcut | None:
    has_failed = state.outputs.get("attempt") or state.has_unfinished_steps
    if has_failed or not isinstance(state.outputs.get("digest"), str):  # Release 0.2.0 makes a secret of it.
        return None
    resources = {key_of(each["inputs"]): each for each in state.plain_objects()}
    delivered = {key: Delivered(each["inputs"], each["outputs"]) for key, each in resources.items()}
    planned = _plan_as_program_will(target, delivered)
    keys, revisions = unchanged_objects(planned, delivered)
    urns = {resources[key]["urn"] for key in keys}

    # The guard against `pulumi destroy` must go on depending on them, so it is left out too. Nothing else may.
    dependents = state.dependents(urns)
    guard_as_wanted = ("pulumi:index:Stash", planned.sources.tier.protected)
    if [(each["type"], each.get("protect", False)) for each in dependents] != [guard_as_wanted]:
        return None
    left_out = LeftOut(
        keys=keys,
        revisions=revisions,
        urns=[*sorted(urns), dependents[0]["urn"]],
        plan_digest=plan_digest(planned),
        deployed_digest=state.outputs["digest"],
    )
    return _Shortcut(left_out, [delivered[key].declared for key in keys])


def _plan_as_program_will(target: Target, delivered: dict[str, Delivered]) -> Plan:
    """The record is encrypted, so a remembered tag comes from its copy. The program checks that the plans agree."""
    copy = delivered.get(key_of(given_tag_map(target.sources)))
    with collected_warnings():  # The program gives them.
        return plan(target.sources.remembering(read_given_tag(copy.declared) if copy else None))
