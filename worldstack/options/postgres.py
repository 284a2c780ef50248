"""The settings of a provisioned Postgres."""

from typing import Annotated
from urllib.parse import quote

from pydantic import Field

from worldstack.options.backups import BackupSource
from worldstack.options.helpers import HelperName, HelperPlace, HelperSettings, PasswordSettings
from worldstack.options.pods import VolumeOptions
from worldstack.options.values import Image, SecretRef, UserId
from worldstack.world import POSTGRES_PORT

POSTGRES_IMAGE = "docker.io/library/postgres:18.6"
USER = "postgres"


def postgres_dsn(host: str, database: str, password: str, user: str = USER) -> str:
    login = f"{user}:{quote(password, safe='')}"
    return f"postgres://{login}@{host}:{POSTGRES_PORT}/{quote(database, safe='')}?sslmode=disable"


class PostgresSettings(PasswordSettings, HelperSettings, VolumeOptions):
    image: Image = POSTGRES_IMAGE
    user: UserId = 999
    """The number of the image's user. It is 999 on Debian, and 70 on Alpine."""


class PostgresOptions(PostgresSettings, HelperPlace):
    name: HelperName = "postgres"
    database: Annotated[str, Field(min_length=1, max_length=63)] = "game"
    recover_from: BackupSource | None = None
    """If the database's volume is empty, it is filled from these backups."""

    @property
    def dsn(self) -> SecretRef:
        """The address to pass on."""
        return SecretRef(name=self.name, key="uri", revision="1" if self.login == USER else self.login)

    @property
    def login(self) -> str:
        return USER if self.password_generation == 1 else f"{USER}_{self.password_generation}"

    def secret_values(self, password: str, login: str = USER) -> dict[str, str]:
        return {"password": password, "uri": postgres_dsn(self.host, self.database, password, login)}
