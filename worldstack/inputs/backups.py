"""Backups as a tier or a stack sets them, where a value may also be one of the stack's Pulumi secrets."""

from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from worldstack.options.backups import BackupPolicy
from worldstack.options.values import SECRET, TEXT, SecretRef
from worldstack.validation import Model
from worldstack.world import EnvName

KEY_VARIABLE = "RESTIC_PASSWORD"


class PulumiSecret(Model):
    pulumi_secret: str
    """A key of `worldstack:secrets`, in the stack config."""


def _form(value: Any) -> str:
    if isinstance(value, PulumiSecret) or (isinstance(value, dict) and "pulumi_secret" in value):
        return "[pulumi]"
    return "[secret]" if isinstance(value, dict | SecretRef) else "[text]"


BackupValue = Annotated[
    Annotated[str, TEXT] | Annotated[SecretRef, SECRET] | Annotated[PulumiSecret, Tag("[pulumi]")], Discriminator(_form)
]


class BackupSettings(BackupPolicy):
    key: BackupValue | None = None
    """The key that encrypts the backups. No backup can be read without it, so keep a copy outside the cluster."""
    env: dict[EnvName, BackupValue] = Field(default_factory=dict)
    """Variables for restic, such as the store's login."""

    @property
    def is_on(self) -> bool:
        return bool(self.enabled and self.store)

    @property
    def pulumi_secrets(self) -> dict[str, str]:
        """The key of `worldstack:secrets` that each of restic's variables comes from, if any does."""
        values = {**self.env, KEY_VARIABLE: self.key} if self.is_on else {}
        return {name: value.pulumi_secret for name, value in values.items() if isinstance(value, PulumiSecret)}
