"""What a run leaves in the stack's outputs, and on its Namespace."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import pulumi

from worldstack.automation import checkout
from worldstack.automation.pulumi.runtime import RETURNS_TO
from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.components.outputs import StackOutputs
from worldstack.history.record import Record, history_of
from worldstack.history.releases import succeeded, with_release
from worldstack.k8s.objects.common import present
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.planning.description import PREFIX
from worldstack.planning.plan import Plan


def with_history(record: Record, plan: Plan, previous: StackOutputs) -> Record:
    project, config = plan.sources.project, plan.sources.config
    circumstances = {
        "time": datetime.now(UTC).replace(microsecond=0),
        "who": checkout.who(project),
        "repository": config.repository or checkout.repository(project),
        "commit": config.commit or checkout.commit(project),
        "returns_to": int(os.environ.get(RETURNS_TO, 0)) or None,
    }
    release = record.release(plan).model_copy(update=circumstances)
    return record.with_releases(with_release(history_of(previous.record, previous.attempt), release))


def export_attempt(record: Record) -> None:
    """Pulumi saves what was exported before the program failed. Secret, to keep the config out of CI logs."""
    pulumi.export("attempt", pulumi.Output.secret(record.to_output()))
    pulumi.export("release", _in_words(record))


def outputs_of_success(record: Record) -> dict[str, Any]:
    record = record.with_releases(succeeded(record.releases))
    return {"attempt": None, "record": pulumi.Output.secret(record.to_output()), "release": _in_words(record)}


def note_origin(cluster: Cluster, plan: Plan, record: Record) -> None:
    """Apart from the declaration, or each commit would show as a change, and as drift."""
    annotations = present(**{f"{PREFIX}repository": record.repository, f"{PREFIX}commit": record.commit})
    for namespace in plan.parts["namespace"] if annotations else []:
        with suppress(ApiError):  # The record has them.
            cluster.merge(namespace, {"metadata": {"annotations": annotations}}, fieldManager=f"{MANAGER}-release")


def _in_words(record: Record) -> str | None:
    for last in record.releases[-1:]:
        details = {"tag": last.tag, "by": last.who, "at": last.time and f"{last.time:%Y-%m-%d %H:%M} UTC"}
        return ", ".join([f"{last.number} {last.outcome}", *(f"{name} {it}" for name, it in details.items() if it)])
    return None
