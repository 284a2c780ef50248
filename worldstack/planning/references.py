"""Which references a stack uses, and the address that the game is given for each."""

from worldstack.errors import warn
from worldstack.inputs.references import KINDS, Kind, Reference, References
from worldstack.inputs.sources import Sources
from worldstack.k8s.game.services import config_db_secret_name
from worldstack.k8s.helpers.otel import HTTP_PORT
from worldstack.names import dns_label
from worldstack.options.otel import GRPC_PORT
from worldstack.options.values import SecretRef
from worldstack.placeholders import placeholder
from worldstack.planning.helpers import Helpers
from worldstack.world import World


def references_secret_name(world: World) -> str:
    """The Secret that holds the addresses which only Pulumi knows."""
    return dns_label(f"{world.project}-references")


def revision_name(kind: Kind) -> str:
    """The name of the placeholder that changes whenever that Secret's value does."""
    return f"revision-of-{kind}"


def used_references(sources: Sources, chosen: References, problems: list[str]) -> dict[Kind, Reference]:
    """`chosen` is the tier's references with the stack's pins. Each one that is needed and missing is a problem."""
    world, tier = sources.world, sources.config.tier
    needs_database = bool(world.needs_database or sources.settings.migrations) and not world.config_db

    references: dict[Kind, Reference] = {}
    for kind in KINDS:
        reference = getattr(chosen, kind)
        if reference and kind == "db" and not (needs_database or sources.config.pins.db):
            reference = _optional_database(sources, reference)
        if reference and not reference.is_none:
            references[kind] = reference

    def missing(kind: str, need: str) -> str:
        return f"pins.{kind}: {need}, and tier {tier} gives none. Pin one, or add it to [{tier}.references]."

    if "nats" not in references:
        problems.append(missing("nats", "every shard needs NATS"))
    if "db" not in references and needs_database:
        need = "a service sets db = true" if world.needs_database else "migrations need a database"
        problems.append(missing("db", need))
    if not chosen.auth:
        problems.append(missing("auth", 'shards must be told to trust "dev" callers or an Argus URL'))
    if chosen.auth == "dev" and world.auth.mode == "argus" and not sources.config.pins.auth:
        warn(f"world.toml asks for Argus auth, but tier {tier} uses dev auth. To use Argus, pin auth: {world.auth.url}")
    for kind, reference in references.items():
        if reference.stack == sources.name:
            problems.append(f"pins.{kind}: a stack cannot borrow from itself.")
    return references


def _optional_database(sources: Sources, reference: Reference) -> Reference | None:
    """The tier's database, where world.toml shows no need of it. Shards may use it, but its absence stops nothing."""
    if sources.world.config_db or reference.stack == sources.name:
        return None
    if reference.pulumi_secret and reference.pulumi_secret not in sources.secret_keys:
        warn(f'The shards get no DB_DSN, as the stack has no secret "{reference.pulumi_secret}". Pin db: none.')
        return None
    if reference.secret:
        return reference.model_copy(update={"secret": reference.secret.model_copy(update={"optional": True})})
    return reference


def addresses_of(world: World, references: dict[Kind, Reference], helpers: Helpers) -> dict[Kind, str | SecretRef]:
    """What the game is given for each reference. From here on, nothing knows where an address came from."""
    addresses: dict[Kind, str | SecretRef] = {}
    if world.config_db:
        addresses["db"] = SecretRef(name=config_db_secret_name(world), key="uri")
    for kind, reference in references.items():
        pending = SecretRef(name=references_secret_name(world), key=kind, revision=placeholder(revision_name(kind)))
        addresses[kind] = helpers.addresses.get(kind) or reference.address or reference.secret or pending
    return addresses


def warn_of_otlp_over_http(references: dict[Kind, Reference], helpers: Helpers) -> None:
    endpoints: dict[str, object] = {}
    if "otel" in references:
        endpoints["otel"] = references["otel"].address
    if helpers.otel:
        endpoints["provisioned.otel.export_to"] = helpers.otel.export_to
    for setting, endpoint in endpoints.items():
        if str(endpoint).endswith(f":{HTTP_PORT}"):
            warn(f"{setting}: {HTTP_PORT} is for OTLP over HTTP, and gRPC is sent. Its port is usually {GRPC_PORT}.")
