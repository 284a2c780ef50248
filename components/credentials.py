"""Generated passwords, and the values of the Secrets that hold them."""

import secrets

import pulumi

from worldstack.cluster.rollout.password_rotation import address_revision
from worldstack.k8s.game.services import config_db_values
from worldstack.options.nats import NatsOptions
from worldstack.options.postgres import PostgresOptions
from worldstack.world import World

SecretValues = dict[str, pulumi.Output[str]]


def helper_credentials(
    name: str, parent: pulumi.Resource, options: NatsOptions | PostgresOptions, namespace: pulumi.Input[str]
) -> SecretValues:
    generation = options.password_generation
    if isinstance(options, NatsOptions):
        # NATS's servers know each other by the first password. Changing that would split them while they restart.
        kept = _password(f"{name}/password", parent)
        newest = _password(f"{name}/login-password", parent, generation) if generation > 1 else kept
    else:
        kept = newest = _password(f"{name}/password", parent, generation)
    values = pulumi.Output.all(namespace, newest).apply(
        lambda known: options.model_copy(update={"namespace": known[0]}).secret_values(known[1], options.login)
    )
    return {key: values[key] for key in options.secret_values("unused")} | {"password": kept}


def config_db_credentials(
    name: str, parent: pulumi.Resource, world: World, namespace: pulumi.Input[str]
) -> SecretValues:
    password = _password(f"{name}/config-db-password", parent)
    uri = pulumi.Output.all(namespace, password).apply(lambda known: config_db_values(world, *known)["uri"])
    return {"password": password, "uri": uri}


def revision_of(value: pulumi.Input[str]) -> pulumi.Output[str]:
    return pulumi.Output.unsecret(pulumi.Output.from_input(value).apply(address_revision))


def _password(name: str, parent: pulumi.Resource, generation: int = 1) -> pulumi.Output[str]:
    """Made once for each generation and kept, encrypted, in the stack's state."""
    fresh = f"p{secrets.token_hex(20)}"  # NATS would read a leading digit as the start of a number.
    options = pulumi.ResourceOptions(parent=parent, ignore_changes=["input"], replacement_trigger=generation)
    return pulumi.Stash(name, input=pulumi.Output.secret(fresh), opts=options).output
