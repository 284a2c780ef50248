"""Reading kubeconfigs as kubectl does. The Kubernetes library logs in, but differs in which files and fields win."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from kubernetes import client, config
from urllib3 import HTTPHeaderDict

from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import present

_TABLES = {"clusters": "cluster", "contexts": "context", "users": "user"}
_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_CERTIFICATES = ("client-certificate", "client-certificate-data")


class KubeconfigError(WorldstackError):
    pass


@dataclass(frozen=True)
class Access:
    settings: Any
    """The library's Configuration."""
    impersonation: HTTPHeaderDict
    proxy: str | None = None

    def headers(self) -> HTTPHeaderDict:
        """Anew for each request, since a plugin's token expires."""
        headers = self.impersonation.copy()
        if token := self.settings.get_api_key_with_prefix("BearerToken"):
            if not (token.isascii() and token.isprintable()):
                raise KubeconfigError("The kubeconfig's token has a line break or another character that no token has.")
            headers["Authorization"] = token
        return headers


def read_access(context: str | None, kubeconfig: str | None, cluster_name: str | None, shown_as: str) -> Access:
    settings = client.Configuration()
    try:
        found, current = _merged(kubeconfig)
        if not (found or context) and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)
            return Access(settings, HTTPHeaderDict())
        chosen = found["context", context or current]
        cluster, user = found["cluster", cluster_name or chosen["cluster"]], found.get(("user", chosen.get("user")), {})
        has_tls = any(key.startswith(("certificate-authority", "client-cert", "insecure")) for key in [*cluster, *user])
        server = cluster["server"] if "://" in cluster["server"] else f"http{'s' * has_tls}://{cluster['server']}"
        login = _login(user) if server.startswith("https") else {}
        parts = {"cluster": cluster | {"server": server}, "user": login, "context": {"cluster": "it", "user": "it"}}
        document = {table: [{"name": "it", key: parts[key]}] for table, key in _TABLES.items()}
        config.load_kube_config_from_dict(document, "it", settings, persist_config=False)
        impersonation = HTTPHeaderDict([(name, str(value)) for name, value in _impersonation(user)])
    except (config.ConfigException, yaml.YAMLError, OSError, LookupError, TypeError, AttributeError, ValueError):
        # The library's message may quote the file, credentials included.
        raise KubeconfigError(
            f"The kubeconfig has no usable {shown_as}. Compare the tier's with `kubectl config get-contexts`."
        ) from None
    if "exec" in login and not (settings.api_key or settings.cert_file):
        raise KubeconfigError(f"The kubeconfig's plugin {login['exec']['command']} gave no login for {shown_as}.")
    return Access(settings, impersonation, cluster.get("proxy-url"))


def _merged(kubeconfig: str | None) -> tuple[dict[tuple[str, Any], dict[str, Any]], str]:
    """Each cluster, context and user by name, and the current context. The first file to have one wins."""
    if kubeconfig and ("\n" in kubeconfig or kubeconfig.lstrip().startswith("{")):
        texts = [(Path(), kubeconfig)]
    else:
        names = (kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
        paths = [Path(name).expanduser() for name in names if name]
        texts = [(path.parent, path.read_text(encoding="utf-8-sig")) for path in paths if path.exists()]
    found, current = dict[tuple[str, Any], dict[str, Any]](), ""
    for folder, text in texts:
        document = yaml.load(text, yaml.CSafeLoader) or {}
        current = current or document.get("current-context", "")
        for table, key in _TABLES.items():
            for entry in document.get(table) or []:
                found.setdefault((key, entry["name"]), _anchored(entry.get(key) or {}, folder.absolute()))
    return found, current


def _anchored(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Without what is empty, and with its paths starting at its own file's folder."""
    entry = {key: str(folder / value) if key in _FILES else value for key, value in entry.items() if value}
    if os.sep in (command := entry.get("exec", {}).get("command", "")):
        entry["exec"] = entry["exec"] | {"command": str(folder / command)}
    return entry


def _login(user: dict[str, Any]) -> dict[str, Any]:
    """A token's file wins over the token, and any other login over a plugin."""
    path = user.get("tokenFile")
    token = Path(path).read_text() if path and (Path(path).exists() or "token" not in user) else user.get("token", "")
    login = present(**user | {"token": token.strip(), "tokenFile": None})
    if login.keys() & {"token", "username", *_CERTIFICATES}:
        login.pop("exec", None)
    if (plugin := login.get("exec")) and not shutil.which(plugin["command"]):
        hint = plugin.get("installHint") or ""
        raise KubeconfigError(
            f"The kubeconfig logs in with {plugin['command']}, which is not installed. {hint}".strip()
        )
    return login


def _impersonation(user: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield from present(**{"Impersonate-User": user.get("as"), "Impersonate-Uid": user.get("as-uid")}).items()
    yield from (("Impersonate-Group", group) for group in user.get("as-groups", []))
    for key, values in user.get("as-user-extra", {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)
