"""What a run leaves in the stack's outputs, and on its Namespace."""

from datetime import UTC, datetime
from typing import Any

import pulumi

from worldstack.automation import checkout
from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.history.record import Record
from worldstack.history.releases import succeeded, with_release
from worldstack.history.stored import History
from worldstack.k8s.objects.common import present
from worldstack.k8s.objects.declaration import MANAGER
from worldstack.planning.description import PREFIX
from worldstack.planning.plan import Plan


def with_new_release(record: Record, plan: Plan, history: History) -> Record:
    sources = plan.sources
    circumstances = {
        "time": datetime.now(UTC).replace(microsecond=0),
        "who": checkout.who(sources.project),
        "repository": sources.lifecycle.repository or checkout.repository(sources.project),
        "commit": sources.lifecycle.commit or checkout.commit(sources.project),
        "returns_to": sources.request.returns_to,
    }
    release = record.release(plan).model_copy(update=circumstances)
    return record.with_releases(with_release(history.releases, release))


def export_attempt(record: Record) -> None:
    """Pulumi saves what was exported before the program failed. Secret, to keep the config out of CI logs."""
    pulumi.export("attempt", pulumi.Output.secret(record.to_output()))
    pulumi.export("release", _in_words(record))


def outputs_of_success(record: Record) -> dict[str, Any]:
    record = record.with_releases(succeeded(record.releases))
    return {"attempt": None, "record": pulumi.Output.secret(record.to_output()), "release": _in_words(record)}


def note_origin(cluster: Cluster, plan: Plan, record: Record) -> None:
    """These annotations are not in the declaration, or each commit would show as a change, and as drift."""
    annotations = present(**{f"{PREFIX}repository": record.repository, f"{PREFIX}commit": record.commit})
    if not annotations:
        return
    for namespace in plan.parts["namespace"]:
        try:
            cluster.merge(namespace, {"metadata": {"annotations": annotations}}, fieldManager=f"{MANAGER}-release")
        except ApiError:  # The deploy has succeeded, and the record has both.
            continue


def _in_words(record: Record) -> str | None:
    if not record.releases:
        return None
    last = record.releases[-1]
    parts = [f"{last.number} {last.outcome}"]
    if last.tag:
        parts.append(f"tag {last.tag}")
    if last.who:
        parts.append(f"by {last.who}")
    if last.time:
        parts.append(f"at {last.time:%Y-%m-%d %H:%M} UTC")
    return ", ".join(parts)
