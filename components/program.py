"""The Pulumi program: check that a stack's plan can be delivered, deliver it, and record that."""

import asyncio
import gc
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi

from worldstack.cluster.checks import Fingerprint, fingerprint, is_same_cluster, preflight
from worldstack.cluster.client import Cluster, UnreachableError
from worldstack.cluster.writers import nats_identity, running_instances, second_writers
from worldstack.components.composition import compose
from worldstack.components.outputs import StackOutputs, read_outputs
from worldstack.components.providers import connect, refuse_force
from worldstack.components.references import resolve_pending
from worldstack.components.reporting import in_thread, plain_errors
from worldstack.errors import WorldstackError, refuse, show_warnings, warn
from worldstack.history.locations import NatsIdentity
from worldstack.history.losses import consented
from worldstack.history.record import FOUNDATION_ONLY, Record, seeded_images
from worldstack.inputs.project import Project
from worldstack.inputs.references import Kind
from worldstack.inputs.sources import sources_of, stack_documents
from worldstack.k8s.game import urls
from worldstack.planning.images import to_build
from worldstack.planning.plan import Plan, plan


async def program() -> dict[str, Any]:
    """Deploy the current stack. Pass this to `pulumi.run`."""
    gc.set_threshold(100_000)  # A large plan is millions of small objects, few of them garbage.
    loop = asyncio.get_running_loop()
    show_warnings(lambda message: loop.call_soon_threadsafe(pulumi.log.warn, message))
    with plain_errors():
        previous = await read_outputs(pulumi.get_stack())
        previous.export_again()
        secrets = pulumi.Config("worldstack").get_secret_object("secrets")
        secret_values = (await secrets.future() if secrets is not None else None) or {}
        stack = _plan(list(secret_values))
        # Everything that can refuse comes first: resources that are already registered would be deployed regardless.
        cluster = connect(stack.sources.tier.context, None)
        here = await in_thread(_fingerprint, cluster, stack)
        _check_cluster(cluster, here, previous)
        addresses = await resolve_pending(stack, secret_values, here)
        refuse_force()
        record = await in_thread(_checked_record, cluster, stack, addresses, previous)
        pulumi.export("cluster", previous.cluster | here)
        pulumi.export("attempt", pulumi.Output.secret(record.to_output()))
        foundation_only = FOUNDATION_ONLY in os.environ and not previous.record
        composed = compose(stack, cluster, addresses, foundation_only)
    # Awaited, since Pulumi saves what was exported before the program failed, but nothing if an export itself fails.
    is_complete = await composed.ready.future() is not None and not foundation_only
    outputs: dict[str, Any] = {
        "urls": urls(stack.world, stack.game),
        "addresses": pulumi.Output.secret(composed.addresses),
    }
    if is_complete:
        outputs["record"] = pulumi.Output.secret(record.to_output())  # Secret, to keep the config out of CI logs.
    return outputs


def _fingerprint(cluster: Cluster, stack: Plan) -> Fingerprint:
    """A preview goes on without its cluster, as the provider's does, but says so."""
    try:
        return fingerprint(cluster, stack.namespace)
    except UnreachableError as error:
        if not pulumi.runtime.is_dry_run():
            raise
        warn(f"Could not check anything in the cluster. {error}")
        return {}


def _checked_record(cluster: Cluster, stack: Plan, addresses: Mapping[Kind, str], previous: StackOutputs) -> Record:
    """The record that this run will leave, if nothing stands in its way."""
    url = stack.helpers.nats.host if stack.helpers.nats else addresses.get("nats") or stack.game.nats_url
    is_blind = cluster.was_unreachable
    if is_blind:
        nats = NatsIdentity.of(url if isinstance(url, str) else None, stack.namespace, None)
    else:
        nats = nats_identity(cluster, stack.namespace, url, stack.game.nats_credentials)
    if previous.record and not nats.servers:
        warn("Could not check that NATS is the same one as before, since the Secret with its address cannot be read.")
    problems: list[str] = []
    record = Record.of(stack, previous.record, nats)
    record = consented(_records_to_protect(cluster, stack, previous), record, stack.sources.config.retire, problems)
    problems += [] if is_blind else [*second_writers(cluster, stack, nats), *preflight(cluster, stack)]
    refuse(f"Stack {stack.sources.name}", problems)
    _warn_of_seeded_images(stack, previous.record)
    return record


def _records_to_protect(cluster: Cluster, stack: Plan, previous: StackOutputs) -> list[Record]:
    """The last success, and a later run that failed if it started worlds that the success did not have."""
    record, attempt = previous.record, previous.attempt
    has_new_worlds = (
        attempt
        and attempt != record
        and not cluster.was_unreachable
        and running_instances(cluster, attempt.namespace, stack.owner) - set(record.images if record else ())
    )
    return [each for each in (record, attempt if has_new_worlds else None) if each]


def _plan(secret_keys: list[str]) -> Plan:
    project, name = Project.find(Path.cwd()), pulumi.get_stack()
    if pulumi.runtime.config.is_config_secret("worldstack:stack"):
        raise WorldstackError(
            f"{project.shown(project.stack_file(name))}: worldstack:stack holds a Pulumi secret, which "
            "would be deployed as plain text. "
            "Keep an address in worldstack:secrets, and a variable in a Kubernetes Secret."
        )
    document = pulumi.Config("worldstack").get_object("stack")
    # The file, where it says the same, also knows how a number was typed: Pulumi has made 1.1 of 1.10.
    written = stack_documents(project, name)[0] if project.stack_file(name).is_file() else None
    sources = sources_of(project, name, written if written == document else document, secret_keys)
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
