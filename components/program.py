"""The Pulumi program: check that a stack's plan can be delivered, deliver it, and record that."""

import gc
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pulumi

from worldstack.automation.pulumi import runtime
from worldstack.cluster.api.client import ApiError, Cluster, UnreachableError
from worldstack.cluster.checks.missing import lost_claims
from worldstack.cluster.checks.preflight import Fingerprint, fingerprint, is_same_cluster, preflight
from worldstack.cluster.checks.writers import nats_identity, running_instances, second_writers, unrecorded_losses
from worldstack.cluster.rollout.migrations import is_due
from worldstack.cluster.rollout.password_rotation import warn_of_borrowers
from worldstack.cluster.rollout.stopping import blocked_handovers, unsafe_stops
from worldstack.components.composition import compose
from worldstack.components.outputs import StackOutputs, read_outputs
from worldstack.components.providers import connect
from worldstack.components.recording import export_attempt, note_origin, outputs_of_success, with_history
from worldstack.components.references import resolve_pending
from worldstack.components.reporting import in_thread, plain_errors, reporting
from worldstack.errors import WorldstackError, could_not_check, refuse, warn
from worldstack.history.locations import NatsIdentity
from worldstack.history.losses import consent, losses
from worldstack.history.record import Record, history_of, seeded_images
from worldstack.history.releases import with_remembered_tag
from worldstack.inputs.project import Project
from worldstack.inputs.references import Kind
from worldstack.inputs.sources import sources_of, stack_documents
from worldstack.k8s.game.manifests import urls
from worldstack.k8s.objects.common import Manifest, key_of
from worldstack.planning.images import pinned_images, to_build
from worldstack.planning.plan import Plan, plan


async def program() -> dict[str, Any]:
    """Deploy the current stack. Pass this to `pulumi.run`."""
    gc.set_threshold(100_000)  # A large plan is millions of small objects, few of them garbage.
    with reporting() as findings, plain_errors():
        previous = await read_outputs(pulumi.get_stack())
        previous.export_again()

        # Everything that can refuse comes first: resources that are already registered would be deployed regardless.
        runtime.require_supported_cli()
        runtime.refuse_force()
        secrets = pulumi.Config("worldstack").get_secret_object("secrets")
        secret_values = (await secrets.future() if secrets is not None else None) or {}
        stack = _plan(list(secret_values), previous.record)
        cluster = connect(stack.sources.tier.context, None)
        here = await in_thread(_fingerprint, cluster, stack)
        _check_cluster(cluster, here, previous)
        addresses = await resolve_pending(stack, secret_values, here)
        record = await in_thread(_checked_record, cluster, stack, addresses, previous, findings)

        without_instances = runtime.WITHOUT_INSTANCES in os.environ and not previous.record
        record = record if without_instances else with_history(record, stack, previous)
        pulumi.export("cluster", previous.cluster | here)
        export_attempt(record)
        composed = compose(stack, cluster, addresses, secret_values, without_instances)
        # Awaited, since Pulumi saves nothing if an export fails.
        is_complete = await composed.ready.future() is not None and not without_instances
        if is_complete and not pulumi.runtime.is_dry_run():
            await in_thread(note_origin, cluster, stack, record)
    outputs = {"urls": urls(stack.world, stack.game), "addresses": pulumi.Output.secret(composed.addresses)}
    return outputs | (outputs_of_success(record) if is_complete else {})


def _fingerprint(cluster: Cluster, stack: Plan) -> Fingerprint:
    """A preview goes on without its cluster, as the provider's does, but says so."""
    try:
        return fingerprint(cluster, stack.namespace)
    except UnreachableError as error:
        if not pulumi.runtime.is_dry_run():
            raise
        could_not_check(f"anything in the cluster. {error}")
        return {}


def _checked_record(
    cluster: Cluster,
    stack: Plan,
    addresses: Mapping[Kind, str],
    previous: StackOutputs,
    findings: runtime.Findings | None,
) -> Record:
    """The record that this run will leave, if nothing stands in its way."""
    url = stack.helpers.nats.host if stack.helpers.nats else addresses.get("nats") or stack.game.nats_url
    is_blind = cluster.was_unreachable
    if is_blind:
        nats = NatsIdentity.of(url if isinstance(url, str) else None, stack.namespace, None)
    else:
        nats = nats_identity(cluster, stack.namespace, url, stack.game.nats_credentials)
    if previous.record and not nats.servers:
        could_not_check("that NATS is the same one as before, since the Secret with its address cannot be read.")
    problems: list[str] = []
    record = Record.of(stack, previous.record, nats)
    found = [loss for before in _records_to_protect(cluster, stack, previous) for loss in losses(before, record)]
    if not (previous.record or previous.attempt or is_blind):
        found = list(unrecorded_losses(cluster, stack))
    record, accepted = consent(found, record, stack.sources.config.retire, problems)
    for loss in accepted:
        findings.losses.append(loss) if findings else warn(f"With consent: {loss}")
    problems += [] if is_blind else [*second_writers(cluster, stack, nats), *preflight(cluster, stack)]
    if not is_blind:
        problems += blocked_handovers(cluster, stack.objects)
    if not pulumi.runtime.is_dry_run():
        problems += unsafe_stops(cluster, stack.objects)
        lost = lost_claims(cluster, stack.objects)
        problems += (f"{key_of(each)} has been deleted. `worldstack up` makes it again." for each in lost)
    refuse(f"Stack {stack.sources.name}", problems)
    _warn_of_seeded_images(stack, previous.record)
    _warn_of_tags(stack, previous.record)
    if pulumi.runtime.is_dry_run() and (job := stack.migration) and _may_be_due(cluster, job):
        if findings:
            findings.migration = job["metadata"]["name"]
        else:
            warn(f"Migration {job['metadata']['name']} will run, before any shard or service rolls.")
    for helper in stack.helpers.rotated.values() if not is_blind else []:
        warn_of_borrowers(cluster, helper)
    return record


def _records_to_protect(cluster: Cluster, stack: Plan, previous: StackOutputs) -> list[Record]:
    """The last success, and a later run that failed if it started worlds that the success did not have."""
    record, attempt = previous.record, previous.attempt
    known = set(record.images if record else ())
    has_new_worlds = (
        attempt
        and attempt != record
        and (
            attempt.images.keys()
            if cluster.was_unreachable
            else running_instances(cluster, attempt.namespace, stack.owner)
        )
        - known
    )
    return [each for each in (record, attempt if has_new_worlds else None) if each]


def _may_be_due(cluster: Cluster, job: Manifest) -> bool:
    try:
        return cluster.was_unreachable or is_due(cluster, job)
    except ApiError as error:
        could_not_check(f"whether the migration has run: {error}")
        return True


def _plan(secret_keys: list[str], previous: Record | None) -> Plan:
    project, name = Project.find(Path.cwd()), pulumi.get_stack()
    if runtime.is_secret_config("worldstack:stack"):
        raise WorldstackError(
            f"{project.shown(project.stack_file(name))}: worldstack:stack holds a Pulumi secret, which "
            "would be deployed as plain text. "
            "Keep an address in worldstack:secrets, and a variable in a Kubernetes Secret."
        )
    document = pulumi.Config("worldstack").get_object("stack")
    # The file, where it says the same, also knows how a number was typed: Pulumi has made 1.1 of 1.10.
    written = stack_documents(project, name)[0] if project.stack_file(name).is_file() else None
    project = replace(project, configs=runtime.given_configs())
    document = project.configs.get(name, written if written == document else document)
    sources = sources_of(
        project, name, with_remembered_tag(document, previous.config if previous else None), secret_keys
    )
    if (given := sources.config.tag_in_force) and "given_tag" not in document:
        pulumi.log.info(f"The stack stays on tag {given.tag}, which --tag gave it, until its config's own tag changes.")
    result = plan(sources)
    if unbuilt := sorted(to_build(sources).keys() - sources.built_images.keys()):
        raise WorldstackError(
            f"No image has been built for {', '.join(unbuilt)}. Run `worldstack start {name}`, or `build`."
        )
    return result


def _check_cluster(cluster: Cluster, here: Fingerprint, previous: StackOutputs) -> None:
    if is_same_cluster(here, previous.cluster) is False:
        raise WorldstackError(
            f"Stack {pulumi.get_stack()} was created on another cluster than the one {cluster.name} now reaches. "
            "Correct the kubeconfig or the tier's context. If that cluster is gone for good, start over with "
            f"`pulumi stack rm --force --preserve-config {pulumi.get_stack()}`."
        )


def _warn_of_seeded_images(stack: Plan, previous: Record | None) -> None:
    seeded = previous.images if previous else {}
    changed = {name: image for name, image in seeded_images(stack).items() if seeded.get(name, image) != image}
    for image in sorted(set(changed.values())):
        names = ", ".join(name for name in changed if changed[name] == image)
        warn(f"{image} has no effect on {names}: a seeded image is another writer's. Change it there, or unseed it.")


def _warn_of_tags(stack: Plan, previous: Record | None) -> None:
    tag, history = stack.sources.config.image_tag, history_of(previous, None)
    if history and tag not in (None, history[-1].tag):
        for setting, image in pinned_images(stack.sources).items():
            warn(f"{setting} is pinned to {image}, and does not follow tag {tag}. Remove the pin if it should.")
