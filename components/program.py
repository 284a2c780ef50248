"""The Pulumi program: check that a stack's plan can be delivered, deliver it, and record that."""

import gc
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pulumi

from worldstack import __version__
from worldstack.automation.pulumi import exchange, runtime
from worldstack.cluster.api.client import Cluster, UnreachableError
from worldstack.cluster.checks.identity import Fingerprint, fingerprint, is_another_cluster, warn_if_incomparable
from worldstack.cluster.checks.observe import observe
from worldstack.cluster.rollout.password_rotation import address_revision, warn_of_borrowers
from worldstack.components.composition import compose
from worldstack.components.outputs import StackOutputs, read_outputs
from worldstack.components.providers import connect
from worldstack.components.recording import export_attempt, note_origin, outputs_of_success, with_new_release
from worldstack.components.references import resolve_pending
from worldstack.components.reporting import in_thread, plain_errors, show, tell_command, warnings_to_pulumi
from worldstack.errors import (
    UncheckedWarning,
    WorldstackError,
    WorldstackWarning,
    collected_warnings,
    could_not_check,
    refuse,
)
from worldstack.history.checks.judge import judge
from worldstack.history.record import Record
from worldstack.history.stored import History
from worldstack.history.unchanged import deployed_digest, plan_digest
from worldstack.inputs.project import Project
from worldstack.inputs.request import LeftOut
from worldstack.inputs.sources import sources_of
from worldstack.inputs.stack import STACK_KEY
from worldstack.inputs.stack_file import StackFile, read_stack_file
from worldstack.k8s.game.manifests import urls
from worldstack.placeholders import placeholder
from worldstack.planning.images import to_build
from worldstack.planning.plan import Plan, plan
from worldstack.planning.references import revision_name


async def program() -> dict[str, Any]:
    """Deploy the current stack. Pass this to `pulumi.run`."""
    gc.set_threshold(100_000)  # A large plan is millions of small objects, few of them garbage.
    with warnings_to_pulumi(), plain_errors():
        previous = await read_outputs(pulumi.get_stack())
        previous.export_again()
        history = previous.history

        # The checks come first, since a resource that is already registered is deployed even if the run then fails.
        received = _receive()
        runtime.require_supported_cli()
        runtime.refuse_force()
        secrets = await _pulumi_secrets()
        stack = _plan(received, list(secrets), history.record)
        cluster = connect(stack.sources.tier.context, None)
        with collected_warnings() as unidentified:
            here = await in_thread(_identify_cluster, cluster, stack, previous.cluster)
        addresses = await resolve_pending(stack, secrets, here)
        digest = plan_digest(stack)
        revisions = {placeholder(revision_name(kind)): address_revision(each) for kind, each in addresses.items()}
        _require_valid_shortcut(received.request.left_out, digest, revisions, previous)
        record, lost_claims = await _check(cluster, stack, history, addresses.get("nats"), unidentified)

        without_instances = received.request.without_instances and not history.record
        if not without_instances:
            record = with_new_release(record, stack, history)
        pulumi.export("cluster", previous.cluster | here)
        pulumi.export("digest", deployed_digest(digest, revisions))
        export_attempt(record)
        composed = compose(stack, cluster, addresses, secrets, without_instances, lost_claims)
        # Awaited here, since Pulumi saves no output at all if one of them fails.
        is_ready = await composed.ready.future() is not None

        outputs = {"urls": urls(stack.world, stack.game), "addresses": pulumi.Output.secret(composed.addresses)}
        if without_instances or not is_ready:
            return outputs
        if not pulumi.runtime.is_dry_run():
            await in_thread(note_origin, cluster, stack, record)
        return outputs | outputs_of_success(record)


def _receive() -> exchange.Received:
    received = exchange.receive()
    if exchange.is_driven_by_command():
        tell_command(exchange.Label.RECEIVED, __version__)
    return received


async def _pulumi_secrets() -> dict[str, Any]:
    secrets = pulumi.Config("worldstack").get_secret_object("secrets")
    if secrets is None:
        return {}
    return await secrets.future() or {}


def _plan(received: exchange.Received, secret_keys: list[str], previous: Record | None) -> Plan:
    project, name = Project.find(Path.cwd()), pulumi.get_stack()
    document = _configured_document(project, name)
    if received.config is not None:
        project, document = project.with_config(name, received.config), received.config

    sources = sources_of(project, name, StackFile(document, secret_keys), received.request)
    sources = sources.remembering(previous.given_tag if previous else None)
    if sources.request.given_tag and not received.request.given_tag:
        tag = sources.request.given_tag.tag
        pulumi.log.info(f"The stack stays on tag {tag}, which --tag gave it, until its config's own tag changes.")

    planned = plan(sources)
    if unbuilt := sorted(to_build(sources).keys() - sources.built_images.keys()):
        raise WorldstackError(
            f"No image has been built for {', '.join(unbuilt)}. Run `worldstack start {name}`, or `build`."
        )
    return planned


def _configured_document(project: Project, name: str) -> Any:
    if runtime.is_secret_config(STACK_KEY):
        raise WorldstackError(
            f"{project.shown(project.stack_file(name))}: worldstack:stack holds a Pulumi secret, which "
            "would be deployed as plain text. "
            "Keep an address in worldstack:secrets, and a variable in a Kubernetes Secret."
        )
    document = pulumi.Config("worldstack").get_object("stack")
    if project.stack_file(name).is_file():
        # Where the file says the same, it also knows how a number was typed. Pulumi has turned 1.10 into 1.1.
        written = read_stack_file(project, name).document
        if written == document:
            return written
    return document


def _identify_cluster(cluster: Cluster, stack: Plan, created_on: Fingerprint) -> Fingerprint:
    try:
        here = fingerprint(cluster, stack.namespace)
    except UnreachableError as error:
        if not pulumi.runtime.is_dry_run():
            raise
        # A preview goes on without its cluster, as the provider's does.
        could_not_check(f"anything in the cluster. {error}", "cluster")
        return {}
    warn_if_incomparable(cluster, here, created_on)
    if is_another_cluster(here, created_on):
        name = stack.sources.name
        raise WorldstackError(
            f"Stack {name} was created on another cluster than the one {cluster.name} now reaches. "
            "Correct the kubeconfig or the tier's context. If that cluster is gone for good, start over with "
            f"`pulumi stack rm --force --preserve-config {name}`."
        )
    return here


def _require_valid_shortcut(
    left_out: LeftOut | None, digest: str, revisions: Mapping[str, str], previous: StackOutputs
) -> None:
    """The command chose what to leave out before this run had the stack's lock, and without its secrets."""
    if not left_out:
        return
    is_same_plan = digest == left_out.plan_digest and left_out.revisions.items() <= revisions.items()
    is_same_state = previous.values.get("digest") == left_out.deployed_digest and not previous.values.get("attempt")
    if not (is_same_plan and is_same_state):
        tell_command(exchange.Label.NEEDS_ALL, "true")
        raise WorldstackError("The stack has changed since its preview, so this run must look at every object.")


async def _check(
    cluster: Cluster, stack: Plan, history: History, pending_nats: str | None, earlier: list[WorldstackWarning]
) -> tuple[Record, list[str]]:
    """Returns the record that this run will leave, and the lost claims that it will make again."""
    with collected_warnings() as warnings:
        facts = await in_thread(observe, cluster, stack, history, pending_nats, pulumi.runtime.is_dry_run())
    unchecked = [each for each in (*earlier, *warnings) if isinstance(each, UncheckedWarning)]
    verdict = judge(stack, history, replace(facts, unchecked=unchecked))
    show(verdict)
    refuse(f"Stack {stack.sources.name}", verdict.problems)
    if facts.is_reachable:
        for helper in stack.helpers.rotated.values():
            await in_thread(warn_of_borrowers, cluster, helper)
    recreated = stack.sources.request.recreated_claims
    return verdict.record, [name for name in facts.lost_claims if name not in recreated]
