"""The variables by which the engine, and the keeper beside it, find their world."""

from worldstack.k8s.objects.common import present
from worldstack.options.game import ManifestOptions
from worldstack.options.snapshots import Snapshots
from worldstack.options.values import SecretRef
from worldstack.world import World

Variables = dict[str, str | SecretRef]

INSTANCE_VARIABLE = "CARDINAL_SHARD_ID"
NATS_USER_FOLDER = "/var/run/worldstack/nats-user"
NATS_CREDENTIALS_FILE = "nats.creds"
NATS_CA_FOLDER = "/var/run/worldstack/nats-ca"


def engine_variables(world: World, name: str, options: ManifestOptions) -> Variables:
    """The address of a shard instance or service, and how it reaches NATS."""
    return {
        "CARDINAL_REGION": options.region,
        "CARDINAL_ORG": world.organization,
        "CARDINAL_PROJECT": world.project,
        INSTANCE_VARIABLE: name,
        **nats_variables(options),
    }


def nats_variables(options: ManifestOptions) -> Variables:
    variables: Variables = {"NATS_URL": options.nats_url}
    if options.nats_credentials:
        variables["NATS_CREDENTIALS_FILE"] = f"{NATS_USER_FOLDER}/{NATS_CREDENTIALS_FILE}"
    if options.nats_ca:
        # The engine has no setting for a CA, but Go trusts every certificate in these folders.
        variables["SSL_CERT_DIR"] = f"/etc/ssl/certs:{NATS_CA_FOLDER}"
    return variables


def snapshot_variables(snapshots: Snapshots) -> Variables:
    variables: Variables = {"CARDINAL_SNAPSHOT_RATE": str(snapshots.rate)}
    if snapshots.storage == "jetstream":
        return variables | present(
            CARDINAL_SNAPSHOT_STORAGE_TYPE="JETSTREAM",
            CARDINAL_SNAPSHOT_STORAGE_MAX_BYTES=str(snapshots.max_bytes or ""),
        )
    if snapshots.storage == "s3":
        return variables | present(
            CARDINAL_SNAPSHOT_STORAGE_TYPE="S3",
            CARDINAL_S3_BUCKET=snapshots.bucket,
            CARDINAL_S3_ENDPOINT=snapshots.endpoint,
            AWS_REGION=snapshots.region,
        )
    return variables | {"CARDINAL_SNAPSHOT_STORAGE_TYPE": "NOP"}
