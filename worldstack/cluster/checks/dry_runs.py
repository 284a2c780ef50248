"""Asking the API server whether it would admit the plan's objects.

Pulumi's provider asks too, but it skips whatever matches its state, ignores a 403, and drops misspelt fields.
"""

from worldstack.cluster.api.client import ApiError, Cluster, UnknownKindError, in_parallel
from worldstack.cluster.apply import field_managers as managers
from worldstack.cluster.apply.ownership import dry_run, require_ours
from worldstack.cluster.checks.missing import is_placeholder_claim
from worldstack.errors import WorldstackError, could_not_check
from worldstack.k8s.objects.common import Manifest, is_extra, key_of
from worldstack.k8s.objects.declaration import is_selected
from worldstack.planning.plan import Plan


def unknown_kinds(cluster: Cluster, plan: Plan) -> list[str]:
    one_of_each = {(each["apiVersion"], each["kind"]): each for each in plan.objects}
    errors = []
    for manifest in one_of_each.values():
        try:
            cluster.path(manifest)
        except UnknownKindError as error:
            errors.append(f"{key_of(manifest)}: {error}")
    return errors


def rejections(cluster: Cluster, plan: Plan) -> list[str]:
    """To save time, our own unchanged objects get a dry run only for one of each kind, or if others write them."""
    rules = plan.sources.settings
    patched = [patch.target for patch in rules.patches]
    one_of_each = {each["kind"]: key_of(each) for each in plan.objects}
    forbidden: list[str] = []
    live_objects = cluster.get_all(plan.objects, on_forbidden=forbidden.append)

    def needs_dry_run(manifest: Manifest, live: Manifest | None) -> bool:
        is_users = is_extra(manifest) or is_selected(manifest, patched)
        is_sample = one_of_each[manifest["kind"]] == key_of(manifest)
        return is_users or is_sample or bool(live and managers.has_other_writers(live))

    def rejection(manifest: Manifest) -> str | None:
        live = live_objects.get(key_of(manifest))
        if live and is_placeholder_claim(live):
            return None
        try:
            if live:
                require_ours(manifest, live)
            if needs_dry_run(manifest, live):
                dry_run(cluster, manifest, live, client_side=is_selected(manifest, rules.client_side))
        except ApiError as error:
            if error.status == 403:
                forbidden.append(str(error))
                return None
            if error.status == 404:  # This run will make its namespace.
                return None
            if error.status == 422 and live:  # Pulumi may make this update by replacing the object.
                return None
            return f"{key_of(manifest)}: {error}"
        except WorldstackError as error:
            return str(error)
        return None

    errors = [error for error in in_parallel(rejection, plan.objects) if error]
    if forbidden:
        could_not_check(f"for conflicts, as the cluster forbids it: {min(forbidden)}")
    return errors
