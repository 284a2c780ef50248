"""Whether each world that a run restarts or stops can leave its pod without losing play."""

from collections.abc import Iterator

from worldstack.field_paths import value_at
from worldstack.history.checks.facts import Facts
from worldstack.k8s.objects.common import INSTANCE_LABEL, Manifest, key_of
from worldstack.k8s.objects.workloads import has_keeper
from worldstack.planning.plan import Plan

NO_KEEPER = (
    "runs in a pod that has no keeper, so it cannot be handed over to a second pod. "
    'Deploy once with `shards: {"*": {second_pod: false}}` in the stack config, which stops the old pod first. '
    "Then remove that setting."
)


def stop_errors(plan: Plan, facts: Facts) -> Iterator[str]:
    for shard in shards_of(plan):
        key = key_of(shard)
        if hands_over(shard) and key in facts.without_keeper:
            yield f"{key} {NO_KEEPER}"
        if is_stopped(shard) and key in facts.overdue_saves:
            yield not_saving(key, facts.overdue_saves[key])


def not_saving(key: str, unsaved_seconds: int) -> str:
    return (
        f"{key} was not stopped, and plays on: it has not saved for {unsaved_seconds} s. "
        "Mend that and run this again. "
        "To lose what is not saved, first use `worldstack restart STACK INSTANCE --force`."
    )


def shards_of(plan: Plan) -> list[Manifest]:
    deployments = [each for each in plan.objects if each["kind"] == "Deployment"]
    return [each for each in deployments if INSTANCE_LABEL in each["metadata"]["labels"]]


def is_stopped(workload: Manifest) -> bool:
    return bool(workload["spec"].get("replicas") == 0)


def hands_over(workload: Manifest) -> bool:
    """Whether a rollout of it starts a second pod, and leaves stopping the first to the keepers."""
    spec = workload["spec"]
    if is_stopped(workload) or not has_keeper(spec["template"]["spec"]):
        return False
    return bool(value_at(spec, ("strategy", "type")) != "Recreate")
