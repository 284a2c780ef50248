"""The settings of saved worlds and their checkpoints."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from worldstack.options.pods import Resources
from worldstack.options.schedules import Schedule
from worldstack.options.values import Image, Value, matching
from worldstack.validation import AnyCase, Model

KEEPER_IMAGE = "docker.io/library/python:3.13.15-alpine3.23"

BucketName = Annotated[str, matching(r"[\w.-]+", "a bucket's name alone, without s3:// or a path")]
StoreUrl = Annotated[str, matching(r"https?://[^\s/@]+(/\S*)?", 'a URL, such as "https://s3.example.com"')]


class Checkpoints(Model):
    schedule: Schedule = "*/15 * * * *"
    """When the CronJob copies each world and checks its health."""
    keep: Annotated[int, Field(ge=1, le=1000)] = 12
    """How many checkpoints of each kind are kept for each instance. Of the CronJob's, a third are hourly and a third
    are daily."""
    stale_after: Annotated[int, Field(ge=1)] = 600
    """The CronJob fails if a world has not saved for this many seconds."""
    webhook: Value | None = None
    """When a world falls sick or a CronJob fails, `{"text": ...}` is posted to this URL. Give it as text, or as
    `{secret: {name, key}}`."""
    max_bytes: Annotated[int, Field(ge=1)] | None = None
    """A cap on the total size of the game's checkpoints. The default is half of a provisioned NATS's storage, or
    half of what a supplied NATS allows the account."""


class Snapshots(Model):
    storage: Annotated[Literal["jetstream", "s3", "none"], AnyCase] = "jetstream"
    """Where worlds are saved. `snapshots = "none"` is short for setting this key alone."""
    rate: Annotated[int, Field(ge=1, lt=2**32)] = 100
    """How many ticks pass between saves. If the game's code sets a rate, that one is used."""
    max_bytes: Annotated[int, Field(ge=1)] | None = None
    """A cap on the size of each world's bucket, which some NATS providers require. It can never be changed, so leave
    room for two snapshots."""
    bucket: BucketName | None = None
    """The S3 bucket to save in. It must already exist."""
    endpoint: StoreUrl | None = None
    """The URL of the S3 store, if it is not AWS."""
    region: str | None = None
    """The region of the S3 store. It is passed on as `AWS_REGION`."""
    guard: bool = True
    """This runs the keeper, which keeps checkpoints, and restores a wiped world when the engine starts."""
    shrink_limit: Annotated[float, Field(gt=0, le=1)] = 0.5
    """A release is sent back if a world loses more than this share of its size in the restart. 1 allows any loss."""
    checkpoints: Checkpoints = Field(default_factory=Checkpoints)
    resources: Resources = Field(default_factory=Resources)
    """Those of each container that runs the keeper's code: beside an engine, in the gate and in the CronJobs."""
    keeper_image: Image = KEEPER_IMAGE
    """The image must be Python 3.11 or later on Alpine, because the shards borrow its shell."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"storage": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _s3_has_a_bucket(self) -> Self:
        if self.storage == "s3" and not self.bucket:
            raise ValueError('storage "s3" needs a bucket.')
        if "storage" not in self.model_fields_set and (self.bucket or self.endpoint or self.region):
            raise ValueError(
                'bucket, endpoint and region are for S3, and worlds would stay on JetStream. Add storage = "s3".'
            )
        return self
