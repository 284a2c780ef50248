"""Generated passwords, and the values of the Secrets that hold them."""

import hashlib
import secrets

import pulumi

from worldstack.k8s.nats import NatsOptions
from worldstack.k8s.postgres import PostgresOptions
from worldstack.k8s.services import config_db_values
from worldstack.world import World

SecretValues = dict[str, pulumi.Output[str]]


def helper_credentials(
    name: str, parent: pulumi.Resource, options: NatsOptions | PostgresOptions, namespace: pulumi.Input[str]
) -> SecretValues:
    generation = options.password_generation if isinstance(options, PostgresOptions) else 1
    values = pulumi.Output.all(namespace, _password(f"{name}/password", parent, generation)).apply(
        lambda known: options.model_copy(update={"namespace": known[0]}).secret_values(known[1])
    )
    return {key: values[key] for key in options.secret_values("unused")}


def config_db_credentials(
    name: str, parent: pulumi.Resource, world: World, namespace: pulumi.Input[str]
) -> SecretValues:
    password = _password(f"{name}/config-db-password", parent)
    uri = pulumi.Output.all(namespace, password).apply(lambda known: config_db_values(world, *known)["uri"])
    return {"password": password, "uri": uri}


def revision_of(value: pulumi.Input[str]) -> pulumi.Output[str]:
    """Changes when a secret does. It is short and slow to compute, since anyone who can list pods can read it."""

    def stretched(text: str) -> str:
        return hashlib.scrypt(text.encode(), salt=b"worldstack", n=1 << 14, r=8, p=1, dklen=4).hex()

    return pulumi.Output.unsecret(pulumi.Output.from_input(value).apply(stretched))


def _password(name: str, parent: pulumi.Resource, generation: int = 1) -> pulumi.Output[str]:
    """Made once for each generation and kept, encrypted, in the stack's state."""
    fresh = f"p{secrets.token_hex(20)}"  # NATS would read a leading digit as the start of a number.
    options = pulumi.ResourceOptions(parent=parent, ignore_changes=["input"], replacement_trigger=generation)
    return pulumi.Stash(name, input=pulumi.Output.secret(fresh), opts=options).output
