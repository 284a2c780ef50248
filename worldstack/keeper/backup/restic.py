"""One restic repository. It encrypts, deduplicates and prunes, and checks all that it reads."""

import json
import re
import subprocess
import tempfile
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import IO

from worldstack.keeper.formats.backups import StoredBackup, choose
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.paths import RECOVERING, RESTIC, RESTIC_VARIABLE

_NO_REPOSITORY, _WRONG_KEY = 10, 12
_RETRIES = 3
"""Of one request, in about 10 s. restic would go on for 15 minutes."""


class BackupError(KeeperError):
    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Repository:
    def __init__(self, variables: Mapping[str, str], part: str, history: str) -> None:
        own = {
            name.removeprefix(RESTIC_VARIABLE): value
            for name, value in variables.items()
            if name.startswith(RESTIC_VARIABLE)
        }
        self._settings, self.part, self.history = variables, part, history
        self._complaints: list[str] = []
        self.damage = ""
        """What the last listing had to leave out, which restic does with a word and no failure."""
        self._variables = {**variables, "GOGC": "20", **{name: value.strip() for name, value in own.items()}}
        self._variables["RESTIC_REPOSITORY"] = f"{variables['WORLDSTACK_BACKUPS']}/{part}"
        self._variables["RESTIC_CACHE_DIR"] = f"{tempfile.gettempdir()}/restic-cache"

    def backups(self) -> list[StoredBackup]:
        """Oldest first."""
        try:
            found = json.loads(self._run("snapshots", "--json", "--no-lock"))
        except BackupError as error:
            if error.status == _NO_REPOSITORY:
                return []
            raise
        skipped = [name for each in self._complaints for name in re.findall(r'^Ignoring "?(\w+)', each)]
        self.damage = (
            f"the store's file {self.part}/snapshots/{skipped[0]} is a backup that cannot be read" if skipped else ""
        )
        times = {each["id"]: datetime.fromisoformat(each["time"]).timestamp() for each in found}
        return [
            StoredBackup(
                it["short_id"],
                int(times[it["id"]]),
                it["hostname"],
                it.get("summary", {}).get("total_bytes_processed", 0),
            )
            for it in sorted(found, key=lambda each: times[each["id"]])
        ]

    def to_come_back_from(self, backups: list[StoredBackup]) -> StoredBackup | None:
        history, before = (self._settings.get(f"WORLDSTACK_BACKUP_{name}", "") for name in ("HISTORY", "BEFORE"))
        if self.damage and not before:
            raise BackupError(f"{self.damage}, and may be the newest. To take another, set backups.before.")
        return choose(backups, self.history, history, int(before or 0))

    def read(self, backup: str, file: str, into: IO[bytes]) -> None:
        self._run("dump", "--no-lock", "--no-cache", backup, f"/{file}", stdout=into)

    def restore(self, backup: str, folder: Path, *files: str) -> None:
        """Some files, or all. Each is read back from the disk."""
        with tempfile.NamedTemporaryFile("w") as wanted:
            wanted.write("".join(f"/{each}\n" for each in files))
            wanted.flush()
            only = [f"--include-file={wanted.name}"] if files else []
            self._run("restore", "--no-lock", "--no-cache", "--verify", backup, f"--target={folder}", *only)

    def create(self) -> None:
        """Unless it is there."""
        try:
            self._run("cat", "config", "--no-lock")
        except BackupError as error:
            if error.status != _NO_REPOSITORY:
                raise
            self._run("init")

    def is_locked(self) -> bool:
        return bool(self._run("list", "locks", "--no-lock").strip())

    def unlock(self, is_only_writer: bool) -> None:
        """A killed run leaves its lock, which restic takes to be stale only after 30 minutes."""
        self._run("unlock", *["--remove-all"] * is_only_writer)

    def back_up(self, folder: Path) -> str:
        flags = [f"--host={self.history}", "--group-by=host", "--pack-size=4"]
        flags += ["--exclude=lost+found", f"--exclude={RECOVERING}*"]
        printed = self._run("backup", "--json", "--quiet", "--retry-lock=2m", *flags, ".", folder=folder)
        return str(json.loads(printed.splitlines()[-1])["snapshot_id"][:8])

    def forget(self) -> None:
        keep = self._settings["WORLDSTACK_BACKUP_KEEP"].split()
        self._run("forget", "--quiet", "--retry-lock=2m", f"--host={self.history}", "--group-by=host", *keep)

    def prune_and_check(self) -> None:
        for command in ("prune", "check"):
            self._run(command, "--quiet", "--retry-lock=2m")

    def _run(self, *arguments: str, stdout: IO[bytes] | None = None, folder: Path | None = None) -> bytes:
        command = [self._settings.get("WORLDSTACK_RESTIC", RESTIC), *arguments, "--stuck-request-timeout=30s"]
        with tempfile.TemporaryFile() as printed:
            with subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout or printed,
                stderr=subprocess.PIPE,
                env=self._variables,
                cwd=folder,
            ) as restic:
                assert restic.stderr
                complaints: list[str] = []
                for line in restic.stderr:
                    complaints = [*complaints[-20:], line.decode(errors="replace").strip()]
                    request, is_retried, _ = complaints[-1].partition("returned error, retrying")
                    if is_retried and sum(each.startswith(request) for each in complaints) >= _RETRIES:
                        restic.kill()
                        break
            self._complaints = complaints
            if restic.returncode:
                raise BackupError(self._reason(restic.returncode, complaints), restic.returncode)
            printed.seek(0)
            return printed.read()

    def _reason(self, status: int, complaints: list[str]) -> str:
        if status == _WRONG_KEY:
            return "backups.key is not the key of the backups in its store."
        lines = [
            json.loads(each).get("message", each) if each.startswith('{"') else each for each in complaints if each
        ]
        said = " ".join(list(dict.fromkeys(re.sub(r", retrying after \S+", ":", each) for each in lines))[-3:])
        said = re.sub(r"://\S*@", "://***@", said)
        return f"the backup store cannot be used: {said or f'restic ended with status {status}'}"
