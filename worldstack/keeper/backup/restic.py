"""One restic repository. It encrypts, deduplicates and prunes, and checks all that it reads."""

import json
import re
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from worldstack.keeper.formats.backups import GAME, StoredBackup, choose_for_recovery
from worldstack.keeper.formats.journal import KeeperError
from worldstack.keeper.formats.paths import RECOVERING, RESTIC, RESTIC_VARIABLE

_SOME_UNREAD = 3
_NO_REPOSITORY = 10
_WRONG_KEY = 12
_MAX_RETRIES = 3
"""Of one request, which takes about 10 s. restic itself would go on for 15 minutes."""
_KEPT_ERROR_LINES = 20
_QUOTED_ERROR_LINES = 3
_KEPT_TAG = "kept"
_REGION = "AWS_DEFAULT_REGION"
_REGIONAL_HOST = re.compile(r"\bs3[.-](dualstack\.)?(?!us-gov-)[a-z]{2}-[a-z]+-\d\.amazonaws\.com(?=/)")
"""restic takes the region from such a host too."""


class ResticError(KeeperError):
    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Repository:
    def __init__(self, variables: Mapping[str, str], part: str, history: str) -> None:
        self.part = part
        self.history = history
        self.damage = ""
        """Describes a backup that the last listing had to leave out."""
        self.unread_files: list[str] = []
        """Some of those that the last backup had to leave out."""
        self._variables = variables
        self._error_lines: list[str] = []
        self._is_choice_spent = False
        """A backup has `_choice_tag`, so `backups.history` and `backups.before` no longer apply."""

    def backups(self) -> list[StoredBackup]:
        """List them, oldest first."""
        try:
            snapshots = json.loads(self._run("snapshots", "--json", "--no-lock"))
        except ResticError as error:
            if error.status != _NO_REPOSITORY:
                raise
            self._require_bucket()
            return []
        self.damage = self._describe_skipped_backup()
        self._is_choice_spent = any(self._choice_tag in each.get("tags", ()) for each in snapshots)
        return [_stored_backup(each) for each in sorted(snapshots, key=_time_of)]

    @property
    def location(self) -> str:
        return f"{self._variables['WORLDSTACK_BACKUPS']}/{self.part}"

    def recovery_source(self, backups: list[StoredBackup]) -> StoredBackup | None:
        """Choose the backup that a lost world, database or volume comes back from."""
        history = self._variables.get("WORLDSTACK_BACKUP_HISTORY", "")
        before = int(self._variables.get("WORLDSTACK_BACKUP_BEFORE") or 0)
        is_required = history or before or "WORLDSTACK_BACKUP_REQUIRED" in self._variables
        if is_required and self.part == GAME and not (backups or self.damage):
            raise ResticError(f"there is no backup in {self.location}. Check backups.store, and the stack's names.")
        if self._is_choice_spent:
            history = ""
            before = 0
        if self.damage and not before:
            raise ResticError(f"{self.damage}, and may be the newest. To take another, set backups.before.")
        return choose_for_recovery(backups, self.history, history, before)

    def read(self, backup: str, file: str, into: IO[bytes]) -> None:
        self._run("dump", "--no-lock", "--no-cache", backup, f"/{file}", stdout=into)

    def restore(self, backup: str, folder: Path, *files: str) -> None:
        """Restore these files, or all if none is named. restic reads each back from the disk."""
        flags = ["--no-lock", "--no-cache", "--verify", f"--target={folder}"]
        with tempfile.NamedTemporaryFile("w") as wanted:
            if files:
                wanted.writelines(f"/{each}\n" for each in files)
                wanted.flush()
                flags.append(f"--include-file={wanted.name}")
            self._run("restore", backup, *flags)

    def create(self) -> None:
        """Create the repository, unless it is there."""
        try:
            self._run("cat", "config", "--no-lock")
        except ResticError as error:
            if error.status != _NO_REPOSITORY:
                raise
            self._require_bucket()  # restic would make it.
            self._run("init")

    def is_locked(self) -> bool:
        return bool(self._run("list", "locks", "--no-lock").strip())

    def unlock(self, is_only_writer: bool) -> None:
        """A killed run leaves its lock, which restic takes to be stale only after 30 minutes."""
        if is_only_writer:
            self._run("unlock", "--remove-all")
        else:
            self._run("unlock")

    def back_up(self, folder: Path, is_current: bool) -> str:
        """Returns the backup's ID. One that `is_current` holds all that it should, as that is now."""
        flags = [f"--host={self.history}", "--group-by=host", "--pack-size=4"]
        flags += ["--exclude=lost+found", f"--exclude={RECOVERING}*"]
        if is_current and self._choice_tag:
            flags.append(f"--tag={self._choice_tag}")
        printed = self._run("backup", "--json", "--quiet", "--retry-lock=2m", *flags, ".", folder=folder)
        messages = [json.loads(line) for line in self._error_lines if line.startswith('{"')]
        unread = {each["item"].removeprefix(f"{folder}/") for each in messages if each.get("item")}
        self.unread_files = sorted(unread)
        summary = json.loads(printed.splitlines()[-1])
        return str(summary["snapshot_id"][:8])

    def keep(self, backup: str) -> None:
        """Exempt a backup from `backups.keep`. restic gives it another ID."""
        self._run("tag", "--quiet", "--retry-lock=2m", f"--add={_KEPT_TAG}", backup)

    def forget(self) -> None:
        """Drop those of this cluster's backups that `backups.keep` no longer keeps."""
        keep = [*self._variables["WORLDSTACK_BACKUP_KEEP"].split(), f"--keep-tag={_KEPT_TAG}"]
        self._run("forget", "--quiet", "--retry-lock=2m", f"--host={self.history}", "--group-by=host", *keep)

    def prune_and_check(self) -> None:
        for command in ("prune", "check"):
            self._run(command, "--quiet", "--retry-lock=2m")

    def _describe_skipped_backup(self) -> str:
        """restic leaves out a backup that it cannot read, and succeeds. Only a line on stderr tells of that."""
        for line in self._error_lines:
            if skipped := re.match(r'Ignoring "?(\w+)', line):
                return f"the store's file {self.part}/snapshots/{skipped[1]} is a backup that cannot be read"
        return ""

    @property
    def _choice_tag(self) -> str:
        """Marks a backup that was taken after a recovery with this `backups.history` and `backups.before`."""
        choice = [self._variables.get(f"WORLDSTACK_BACKUP_{name}", "") for name in ("HISTORY", "BEFORE")]
        return "-".join(["after-recovery", *filter(None, choice)]) if any(choice) else ""

    def _require_bucket(self) -> None:
        """restic has one status for a repository that is yet to be made, and for a bucket that does not exist."""
        if self.location.startswith("b2:"):
            is_missing = "config file" not in " ".join(self._error_lines)
        elif self.location.startswith("s3:"):
            # With no region, its S3 client asks where the bucket is. Any other failure of that says nothing.
            with suppress(ResticError):
                self._run("cat", "config", "--no-lock", without_region=True)
            is_missing = "bucket does not exist" in " ".join(self._error_lines)
        else:
            is_missing = False
        if is_missing:
            raise ResticError(f"the bucket of {self.location} does not exist. Correct backups.store, or create it.")

    def _environment(self) -> dict[str, str]:
        own = {}
        for name, value in self._variables.items():
            if name.startswith(RESTIC_VARIABLE):
                own[name.removeprefix(RESTIC_VARIABLE)] = value
        inherited = dict(self._variables)
        inherited.pop(_REGION, None)  # EKS gives each pod the cluster's, and restic would take it for the bucket's.
        if "AWS_ACCESS_KEY_ID" in own:
            inherited.pop("AWS_SESSION_TOKEN", None)  # That belongs to the key of the worlds' own store.
        environment = {name: value.strip() for name, value in {**inherited, "GOGC": "20", **own}.items()}
        environment["RESTIC_REPOSITORY"] = self.location
        environment["RESTIC_CACHE_DIR"] = f"{tempfile.gettempdir()}/restic-cache"
        return environment

    def _run(
        self, *arguments: str, stdout: IO[bytes] | None = None, folder: Path | None = None, without_region: bool = False
    ) -> bytes:
        """Returns what restic printed, unless that goes to `stdout`."""
        command = [self._variables.get("WORLDSTACK_RESTIC", RESTIC), *arguments, "--stuck-request-timeout=30s"]
        environment = self._environment()
        if without_region:
            environment.pop(_REGION, None)
            environment["RESTIC_REPOSITORY"] = _REGIONAL_HOST.sub("s3.amazonaws.com", self.location, count=1)
        with tempfile.TemporaryFile() as printed:
            with subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout or printed,
                stderr=subprocess.PIPE,
                env=environment,
                cwd=folder,
            ) as restic:
                self._error_lines = _follow_errors(restic)
            has_left_files_out = arguments[0] == "backup" and restic.returncode == _SOME_UNREAD
            if restic.returncode and not has_left_files_out:
                raise ResticError(_describe_failure(restic.returncode, self._error_lines), restic.returncode)
            printed.seek(0)
            return printed.read()


def _time_of(snapshot: dict[str, Any]) -> datetime:
    return datetime.fromisoformat(snapshot["time"])


def _stored_backup(snapshot: dict[str, Any]) -> StoredBackup:
    size = snapshot.get("summary", {}).get("total_bytes_processed", 0)
    return StoredBackup(snapshot["short_id"], int(_time_of(snapshot).timestamp()), snapshot["hostname"], size)


def _follow_errors(restic: "subprocess.Popen[bytes]") -> list[str]:
    """Read its stderr to the end, and return the last lines. Kill it if one request keeps failing.

    restic has no setting that limits its retries.
    """
    assert restic.stderr
    lines: list[str] = []
    for raw in restic.stderr:
        line = raw.decode(errors="replace").strip()
        lines = [*lines[-_KEPT_ERROR_LINES:], line]
        request, is_retry, _ = line.partition("returned error, retrying")
        failures = [each for each in lines if each.startswith(request)]
        if is_retry and len(failures) >= _MAX_RETRIES:
            restic.kill()
            break
    return lines


def _describe_failure(status: int, error_lines: list[str]) -> str:
    if status == _WRONG_KEY:
        return "backups.key is not the key of the backups in its store."
    messages: list[str] = []
    for line in filter(None, error_lines):
        message = json.loads(line).get("message", line) if line.startswith('{"') else line
        message = re.sub(r", retrying after \S+", ":", message)
        if message not in messages:
            messages.append(message)
    quoted = " ".join(messages[-_QUOTED_ERROR_LINES:])
    without_logins = re.sub(r"://\S*@", "://***@", quoted)
    if "bucket does not exist" in quoted:
        return "the backups' bucket does not exist. Correct backups.store, or create it."
    return f"the backup store cannot be used: {without_logins or f'restic ended with status {status}'}"
