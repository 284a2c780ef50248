"""What we do around each of the provider's creates and updates."""

import itertools
from collections.abc import Callable

import pulumi

from worldstack.cluster.api.client import Cluster
from worldstack.cluster.apply import ownership
from worldstack.components.inputs import Inputs
from worldstack.components.reporting import in_thread
from worldstack.k8s.objects.common import Manifest

_numbers = itertools.count()


class Hooks:
    """One pair for all of a component's objects. They work from our manifests, as Pulumi's arguments carry floats."""

    def __init__(
        self, cluster: pulumi.Output[Cluster], inputs: Inputs, before_update: Callable[[Cluster, Manifest], None]
    ) -> None:
        self._cluster = cluster
        self._inputs = inputs
        self._before_update = before_update
        self._objects: dict[tuple[str, str], tuple[Manifest, bool]] = {}
        name = f"worldstack-{next(_numbers)}"
        before = pulumi.ResourceHook(f"{name}-check", self._before, pulumi.ResourceHookOptions(on_dry_run=True))
        after = pulumi.ResourceHook(f"{name}-restore", self._after)
        self._binding = pulumi.ResourceHookBinding(before_create=[before], before_update=[before], after_update=[after])

    def bind(self, token: str, name: str, manifest: Manifest, client_side: bool) -> pulumi.ResourceHookBinding:
        self._objects[token, name] = (manifest, client_side)
        return self._binding

    async def _known(self, manifest: Manifest) -> tuple[Cluster, Manifest] | None:
        """The cluster and the object as they turned out, unless this is a preview in which either is unknown."""
        cluster, resolved = await self._cluster.future(), await self._inputs.resolved(manifest)
        return (cluster, resolved) if cluster and resolved else None

    async def _before(self, args: pulumi.ResourceHookArgs) -> None:
        manifest, client_side = self._objects[args.type, args.name]
        known = await self._known(manifest)
        if not known:
            return
        is_preview = pulumi.runtime.is_dry_run()
        if args.old_inputs and not is_preview:
            await in_thread(self._before_update, *known)
        prepare = ownership.preview_apply if is_preview else ownership.before_apply
        await in_thread(prepare, *known, is_new=not args.old_inputs, client_side=client_side)

    async def _after(self, args: pulumi.ResourceHookArgs) -> None:
        manifest, _ = self._objects[args.type, args.name]
        if known := await self._known(manifest):
            await in_thread(ownership.after_apply, *known)
