"""Rotating a provisioned helper's password. Each generation is a login of its own, so two can work at once."""

import base64
import hashlib
import io
from urllib.parse import SplitResult, urlsplit

from worldstack.cluster.api import pods
from worldstack.cluster.api.client import ApiError, Cluster
from worldstack.cluster.api.execute import execute
from worldstack.cluster.api.waiting import wait_for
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
    """Give a mark that changes with the address. Anyone who lists pods can read it, so it is short and slow to make."""
    return hashlib.scrypt(address.encode(), salt=b"worldstack", n=1 << 14, r=8, p=1, dklen=4).hex()


def admit_coming_login(cluster: Cluster, secret: Manifest) -> bool:
    """Have a helper's servers also take the login that its Secret is about to hold. Returns whether it is new."""
    live = cluster.get(secret)
    if not live or _address(live) == _address(secret):
        return False
    _set_logins(cluster, secret, [_address(secret), _address(live)], ends_others=False)
    return True


def admit_login(cluster: Cluster, helper: Helper) -> None:
    """Have its servers take its present login. One that has just made its volume knows only the first generation's."""
    if secret := _secret(cluster, helper):
        _set_logins(cluster, secret, [_address(secret)], ends_others=False)


def end_old_logins(cluster: Cluster, helper: Helper) -> None:
    """End every login but the present one. If something still uses an old one, only warn of that."""
    secret = _secret(cluster, helper)
    if not secret:
        return
    users = wait_for(
        lambda: _users_of_old_logins(cluster, helper, helper.namespace),
        until=lambda seen: not any(map(pods.is_terminating, seen)),
        timeout=_STOPPING_SECONDS,
    )
    if users:
        names = ", ".join(sorted(f"{each['kind']} {each['metadata']['name']}" for each in users))
        warn(f"The old password of {helper.name} still works, as it is used by {names}. The next `up` looks again.")
        return
    if helper.keep_old_password and warn_of_borrowers(cluster, helper):
        return
    _set_logins(cluster, secret, [_address(secret)], ends_others=True)


def warn_of_borrowers(cluster: Cluster, helper: Helper) -> bool:
    """Warn of other stacks that use an old login. Returns whether there may be any."""
    subject = f"the old password of {helper.name}"
    try:
        users = _users_of_old_logins(cluster, helper, namespace=None)
    except ApiError as error:
        could_not_check(f"who else uses {subject}, so it stays unless keep_old_password is false: {error}")
        return True
    elsewhere = [each for each in users if each["metadata"]["namespace"] != helper.namespace]
    if not elsewhere:
        return False
    stacks = ", ".join(sorted({each["metadata"]["labels"][OWNER_LABEL] for each in elsewhere}))
    outcome = "Deploy each, and then this one again, which ends it." if helper.keep_old_password else "They lose it."
    warn(f"These stacks pin {subject}: {stacks}. {outcome}")
    return True


def _users_of_old_logins(cluster: Cluster, helper: Helper, namespace: str | None) -> list[Manifest]:
    """List our Secrets that hold an old address of the helper, and the pods that read one before it changed."""
    users = []
    for secret in cluster.find("v1", "Secret", namespace, OWNER_LABEL):
        for key, address in _addresses(secret).items():
            if address.hostname != helper.host:
                continue
            if address.username == helper.login:
                users += _pods_with_old_value(cluster, helper, secret, key)
            else:
                users.append(secret)
    return users


def _pods_with_old_value(cluster: Cluster, helper: Helper, secret: Manifest, key: str) -> list[Manifest]:
    """List the pods that started before this key of the Secret changed. Each is given the Secret's owner label."""
    reference = helper.url if isinstance(helper, NatsOptions) else helper.dsn
    present_revisions = {reference.revision, address_revision(_addresses(secret)[key].geturl())}
    found = []
    for pod in pods.find(cluster, secret["metadata"]["namespace"]):
        is_server = pod["metadata"].get("labels", {}).get(HELPER_LABEL) == helper.name
        reads_key = (secret["metadata"]["name"], key) in secrets_used(pod["spec"])
        if pods.has_ended(pod) or is_server or not reads_key:
            continue
        if present_revisions.isdisjoint(pod["metadata"].get("annotations", {}).values()):
            found.append(pod | {"metadata": pod["metadata"] | {"labels": secret["metadata"]["labels"]}})
    return found


def _set_logins(cluster: Cluster, secret: Manifest, addresses: list[SplitResult], ends_others: bool) -> None:
    """The first address is the new one. Passwords go on standard input, since the API server may log a command line."""
    name = secret["metadata"]["name"]
    new = addresses[0]
    if new.scheme == "nats":
        folder = "/var/run/nats"
        text = "".join(f"{each.username}:{each.password}\n" for each in addresses)
        command = ["sh", "-c", f"touch /data/logins; {nats.STORE_LOGINS}", "sh"]
        if not ends_others:
            command.append("/data/logins")
    else:
        folder = "/tmp"
        script = _END_ROLES if ends_others else _ADD_ROLE
        text = script.format(user=new.username, password=new.password)
        command = ["psql", f"--username={POSTGRES_USER}", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse"]

    servers = pods.find(cluster, secret["metadata"]["namespace"], {HELPER_LABEL: name})
    if not all(map(pods.is_ready, servers)):
        raise WorldstackError(f"The password of {name} cannot change until all its servers run.")
    for pod in servers:
        execute(cluster, pod, command, stdin=io.BytesIO(text.encode()), folder=folder)


def _secret(cluster: Cluster, helper: Helper) -> Manifest | None:
    return cluster.get({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(helper.name, helper.namespace)})


def _address(secret: Manifest) -> SplitResult:
    return next(iter(_addresses(secret).values()))


def _addresses(secret: Manifest) -> dict[str, SplitResult]:
    """Find the Secret's values that are addresses with a password, by key."""
    found = {}
    for key, value in secret.get("data", {}).items():
        try:
            address = urlsplit(base64.b64decode(value).decode())
        except ValueError:
            continue  # It is not an address.
        if address.password:
            found[key] = address
    return found
