"""References: what a stack uses but does not contain."""

from typing import Annotated, Any, Literal, Self

from pydantic import field_validator, model_validator

from worldstack.options.values import SecretRef, clean_otlp_endpoint, matching
from worldstack.redaction import redact
from worldstack.validation import Model, near_miss, quoted
from worldstack.world import clean_auth_url

Kind = Literal["nats", "db", "otel"]
KINDS: tuple[Kind, ...] = ("nats", "db", "otel")

_WORDS = ("provision", "none")
_NATS_SCHEMES = ("nats://", "tls://", "ws://", "wss://")


class Reference(Model):
    """Give exactly one of these keys. Plain text is short for `address`."""

    address: str | None = None
    """An address without a password, or the word `provision` or `none`."""
    secret: SecretRef | None = None
    """A Kubernetes Secret that holds the address: `{name, key}`."""
    pulumi_secret: str | None = None
    """A key of `worldstack:secrets`, in the stack config, that holds the address."""
    stack: (
        Annotated[str, matching(r"[\w.-]+(/[\w.-]+/[\w.-]+)?", "a stack's name, or organization/project/stack")] | None
    ) = None
    """Another stack. This stack then uses the same server as that one."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, bool):
            raise ValueError(f'{quoted(data)} is not a reference. Write "provision" or "none".')
        return {"address": data} if isinstance(data, str) else data

    @classmethod
    def clean_address(cls, address: str) -> str:
        return address

    @field_validator("address")
    @classmethod
    def _address_or_word(cls, address: str | None) -> str | None:
        address = (address or "").strip()
        if not address:
            return None
        if address.lower() in _WORDS:
            return address.lower()
        if redact(address) != address:
            raise ValueError("holds a password. Keep the address in a {secret: ...} or a {pulumi_secret: ...} instead.")
        if address.isalpha():
            word = "none" if address.lower() in ("off", "no", "false") else near_miss(address, _WORDS)
            advice = f' Did you mean "{word}"?' if word else ""
            raise ValueError(f'"{address}" is not an address.{advice}')
        return cls.clean_address(address)

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        forms = [form for form in (self.address, self.secret, self.pulumi_secret, self.stack) if form]
        if len(forms) != 1:
            raise ValueError("needs exactly one of address, secret, pulumi_secret and stack.")
        return self

    @property
    def is_provisioned(self) -> bool:
        return self.address == "provision"

    @property
    def is_none(self) -> bool:
        return self.address == "none"

    @property
    def is_pending(self) -> bool:
        """Whether only Pulumi can supply the address."""
        return bool(self.pulumi_secret or self.stack)


class NatsReference(Reference):
    credentials: SecretRef | None = None
    """For NATS: a `.creds` file."""
    ca: SecretRef | None = None
    """For NATS: the certificate authority of a `tls://` address, if it is not a public one."""

    @classmethod
    def clean_address(cls, address: str) -> str:
        if not all(server.strip().startswith(_NATS_SCHEMES) for server in address.split(",")):
            raise ValueError(f'"{address}" is not a NATS URL, such as "nats://nats.platform:4222" or "tls://...".')
        return address

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.is_none:
            raise ValueError('"none" cannot run a game: every shard needs NATS. Give an address, or "provision".')
        if self.is_provisioned and (self.credentials or self.ca):
            raise ValueError("a provisioned NATS has its own password, and takes no credentials or ca.")
        return self


class DatabaseReference(Reference):
    @classmethod
    def clean_address(cls, address: str) -> str:
        if "://" not in address and "=" not in address:
            raise ValueError(f'"{address}" is not a DSN, such as "postgres://game@db.platform:5432/game".')
        return address


class CollectorReference(Reference):
    @classmethod
    def clean_address(cls, address: str) -> str:
        return clean_otlp_endpoint(address)


class References(Model):
    nats: NatsReference | None = None
    db: DatabaseReference | None = None
    otel: CollectorReference | None = None
    auth: str | None = None
    """`dev`, which trusts any caller, or the Argus URL."""

    @field_validator("auth")
    @classmethod
    def _dev_or_url(cls, auth: str | None) -> str | None:
        if auth is None:
            return None
        if auth.strip().lower() == "dev":
            return "dev"
        if "://" not in auth:
            raise ValueError(f'"{auth}" must be "dev" or the Argus URL, such as "https://auth.example.com".')
        return clean_auth_url(auth)

    def pinned(self, pins: "References") -> "References":
        """These defaults, with each pin in place of the whole reference."""
        return self.model_copy(update={kind: reference for kind, reference in pins if reference})
