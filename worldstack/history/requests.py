"""How much CPU, memory and storage a stack asks for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from worldstack.field_paths import value_at
from worldstack.history.changes import Step
from worldstack.k8s.objects.amounts import Amounts, pod_amounts, thousandths
from worldstack.k8s.objects.common import Manifest, key_of, may_sleep


@dataclass(frozen=True)
class Requests:
    """Jobs, and the second pod of a rollout, are left out."""

    millicores: int = 0
    memory: int = 0
    """In bytes, as is `storage`."""
    storage: int = 0


@dataclass(frozen=True)
class RequestsChange:
    before: Requests
    after: Requests
    """With every instance awake, as is `before`."""
    before_asleep: Requests
    after_asleep: Requests
    """With every instance asleep that may be."""

    @property
    def is_any(self) -> bool:
        return (self.before, self.before_asleep) != (self.after, self.after_asleep)


def requests_change(existing: Sequence[Manifest], steps: Sequence[Step]) -> RequestsChange:
    before = {key_of(each): each for each in existing}
    after = dict(before)
    for step in steps:
        after.pop(key_of(step.manifest), None)
        if step.new:
            after[key_of(step.new)] = step.new
    return RequestsChange(
        before=_requests(before.values()),
        after=_requests(after.values()),
        before_asleep=_requests(each for each in before.values() if not may_sleep(each)),
        after_asleep=_requests(each for each in after.values() if not may_sleep(each)),
    )


def _requests(objects: Iterable[Manifest]) -> Requests:
    total = Amounts()
    for manifest in objects:
        spec = manifest.get("spec", {})
        if manifest["kind"] == "PersistentVolumeClaim":
            total["storage"] += thousandths(value_at(spec, ("resources", "requests", "storage")) or 0)
        elif manifest["kind"] in ("Deployment", "StatefulSet") and value_at(spec, ("template", "spec", "containers")):
            for name, amount in pod_amounts(spec["template"]["spec"], {}).items():
                total[name] += amount * int(spec.get("replicas", 1))
    return Requests(total["requests.cpu"], total["requests.memory"] // 1000, total["storage"] // 1000)
