"""Rotating a provisioned helper's password. Each generation is a login of its own, so two can work at once."""

import base64
import hashlib
import io
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.api.execute import execute
from worldstack.cluster.api.waiting import polling
from worldstack.errors import WorldstackError, could_not_check, warn
from worldstack.k8s.helpers import nats
from worldstack.k8s.objects.common import HELPER_LABEL, OWNER_LABEL, Manifest, metadata
from worldstack.k8s.objects.secrets import secrets_used
from worldstack.options.nats import NatsOptions
from worldstack.options.postgres import USER as POSTGRES_USER
from worldstack.options.postgres import PostgresOptions

Helper = NatsOptions | PostgresOptions

_STOPPING_SECONDS = 120
# Whatever a login makes belongs to the first role, so every later one can use it.
_ADD_ROLE = """
do $$ begin create role {user} superuser; exception when duplicate_object then null; end $$;
alter role {user} login password '{password}';
alter role {user} set role postgres;
"""
_END_ROLES = r"""
select format('alter role %I password null', rolname) from pg_roles
  where rolname ~ '^postgres(_\d+)?$' and rolname <> '{user}' \gexec
select pg_terminate_backend(pid) from pg_stat_activity
  where usename ~ '^postgres(_\d+)?$' and usename <> '{user}' and client_addr is not null;
"""


def address_revision(address: str) -> str:
    """Changes when a secret does. It is short and slow to compute, since anyone who can list pods can read it."""
    return hashlib.scrypt(address.encode(), salt=b"worldstack", n=1 << 14, r=8, p=1, dklen=4).hex()


def admit_coming_login(cluster: Cluster, secret: Manifest) -> bool:
    """Have a helper's servers also take the login that its Secret is about to hold. Returns whether it is new."""
    if (live := cluster.get(secret)) and _address(live) != _address(secret):
        _set_logins(cluster, secret, [_address(secret), _address(live)], ends_others=False)
        return True
    return False


def admit_login(cluster: Cluster, helper: Helper) -> None:
    """A server that has just made its volume knows only the first generation's user."""
    if secret := _secret(cluster, helper):
        _set_logins(cluster, secret, [_address(secret)], ends_others=False)


def end_old_logins(cluster: Cluster, helper: Helper) -> None:
    """Unless something still uses one, which is then named."""
    if not (secret := _secret(cluster, helper)):
        return
    for _ in polling(_STOPPING_SECONDS):
        users = list(_old_users(cluster, helper, helper.namespace))
        if not any("deletionTimestamp" in each["metadata"] for each in users):
            break
    if users:
        names = ", ".join(sorted(f"{each['kind']} {each['metadata']['name']}" for each in users))
        warn(f"The old password of {helper.name} still works, as it is used by {names}. The next `up` looks again.")
    elif not (helper.keep_old_password and warn_of_borrowers(cluster, helper)):
        _set_logins(cluster, secret, [_address(secret)], ends_others=True)


def warn_of_borrowers(cluster: Cluster, helper: Helper) -> bool:
    """Whether other stacks may still use an old login."""
    subject = f"the old password of {helper.name}"
    try:
        users = [
            each for each in _old_users(cluster, helper, None) if each["metadata"]["namespace"] != helper.namespace
        ]
    except ApiError as error:
        could_not_check(f"who else uses {subject}, so it stays unless keep_old_password is false: {error}")
        return True
    if stacks := ", ".join(sorted({each["metadata"]["labels"][OWNER_LABEL] for each in users})):
        fate = "Deploy each, and then this one again, which ends it." if helper.keep_old_password else "They lose it."
        warn(f"These stacks pin {subject}: {stacks}. {fate}")
    return bool(users)


def _old_users(cluster: Cluster, helper: Helper, namespace: str | None) -> Iterator[Manifest]:
    """Our Secrets that hold an old address of the helper, and the pods that read one before it changed."""
    own_revision = (helper.url if isinstance(helper, NatsOptions) else helper.dsn).revision
    for secret in cluster.find("v1", "Secret", namespace, OWNER_LABEL):
        place, labels = secret["metadata"]["namespace"], secret["metadata"]["labels"]
        for key, address in _addresses(secret).items():
            if address.hostname != helper.host:
                continue
            if address.username != helper.login:
                yield secret
                continue
            revisions = {own_revision, address_revision(address.geturl())}
            for pod in cluster.find("v1", "Pod", place):
                is_running = pod["status"].get("phase") not in ("Succeeded", "Failed")
                is_server = pod["metadata"].get("labels", {}).get(HELPER_LABEL) == helper.name
                is_user = (secret["metadata"]["name"], key) in secrets_used(pod["spec"]) and not is_server
                if is_running and is_user and revisions.isdisjoint(pod["metadata"].get("annotations", {}).values()):
                    yield pod | {"metadata": pod["metadata"] | {"labels": labels}}


def _set_logins(cluster: Cluster, secret: Manifest, addresses: list[SplitResult], ends_others: bool) -> None:
    """On standard input, since the API server may log a command line."""
    name, new = secret["metadata"]["name"], addresses[0]
    if new.scheme == "nats":
        text, folder = "".join(f"{each.username}:{each.password}\n" for each in addresses), "/var/run/nats"
        command = ["sh", "-c", f"touch /data/logins; {nats.STORE_LOGINS}", "sh", *["/data/logins"] * (not ends_others)]
    else:
        text, folder = (
            (_END_ROLES if ends_others else _ADD_ROLE).format(user=new.username, password=new.password),
            "/tmp",
        )
        command = ["psql", f"--username={POSTGRES_USER}", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse"]
    servers = cluster.find("v1", "Pod", secret["metadata"]["namespace"], f"{HELPER_LABEL}={name}")
    if not all(map(pods.is_ready, servers)):
        raise WorldstackError(f"The password of {name} cannot change until all its servers run.")
    for pod in servers:
        execute(cluster, pod, command, io.BytesIO(text.encode()), folder=folder)


def _secret(cluster: Cluster, helper: Helper) -> Manifest | None:
    return cluster.get({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(helper.name, helper.namespace)})


def _address(secret: Manifest) -> SplitResult:
    return next(iter(_addresses(secret).values()))


def _addresses(secret: Manifest) -> dict[str, SplitResult]:
    found = {}
    for key, value in secret.get("data", {}).items():
        with suppress(ValueError):
            if (address := urlsplit(base64.b64decode(value).decode())).password:
                found[key] = address
    return found
