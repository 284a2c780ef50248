"""Reading kubeconfigs as kubectl does. The Kubernetes library logs in, but differs in which files and fields win."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from kubernetes import client, config
from urllib3 import HTTPHeaderDict

from worldstack.errors import WorldstackError

Entry = dict[str, Any]

_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_DIRECT_LOGINS = ("token", "username", "client-certificate", "client-certificate-data")
_TLS_PREFIXES = ("certificate-authority", "client-cert", "insecure")
_MALFORMED = (config.ConfigException, yaml.YAMLError, OSError, LookupError, TypeError, AttributeError, ValueError)


class KubeconfigError(WorldstackError):
    pass


@dataclass(frozen=True)
class Access:
    settings: Any
    """The library's Configuration."""
    impersonation: HTTPHeaderDict
    proxy: str | None = None

    def headers(self) -> HTTPHeaderDict:
        """Call this for each request, since a plugin's token expires."""
        headers = self.impersonation.copy()
        if token := self.settings.get_api_key_with_prefix("BearerToken"):
            if not (token.isascii() and token.isprintable()):
                raise KubeconfigError("The kubeconfig's token has a line break or another character that no token has.")
            headers["Authorization"] = token
        return headers


@dataclass
class _Kubeconfig:
    """Several files as one. The first file that has a name, or a current context, wins."""

    current_context: str = ""
    clusters: dict[str, Entry] = field(default_factory=dict)
    contexts: dict[str, Entry] = field(default_factory=dict)
    users: dict[str, Entry] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return not (self.clusters or self.contexts or self.users)

    def add(self, text: str, folder: Path) -> None:
        document = yaml.load(text, yaml.CSafeLoader) or {}
        self.current_context = self.current_context or document.get("current-context", "")
        for kind, known in (("cluster", self.clusters), ("context", self.contexts), ("user", self.users)):
            for named in document.get(f"{kind}s") or []:
                known.setdefault(named["name"], _with_absolute_paths(named.get(kind) or {}, folder.absolute()))


def read_access(context: str | None, kubeconfig: str | None, cluster_name: str | None, shown_as: str) -> Access:
    """`kubeconfig` is a list of paths or the content itself. `cluster_name` replaces the context's cluster."""
    try:
        merged = _read_kubeconfig(kubeconfig)
        if merged.is_empty and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            return _access_from_pod()
        chosen = merged.contexts[context or merged.current_context]
        cluster = merged.clusters[cluster_name or chosen["cluster"]]
        user = merged.users.get(chosen.get("user", ""), {})
        return _log_in(cluster, user, shown_as)
    except _MALFORMED:
        # The library's message may quote the file, credentials included.
        raise KubeconfigError(
            f"The kubeconfig has no usable {shown_as}. Compare the tier's with `kubectl config get-contexts`."
        ) from None


def _read_kubeconfig(kubeconfig: str | None) -> _Kubeconfig:
    merged = _Kubeconfig()
    if kubeconfig and ("\n" in kubeconfig or kubeconfig.lstrip().startswith("{")):
        merged.add(kubeconfig, Path())
        return merged
    names = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    for name in filter(None, names.split(os.pathsep)):
        path = Path(name).expanduser()
        if path.exists():
            merged.add(path.read_text(encoding="utf-8-sig"), path.parent)
    return merged


def _with_absolute_paths(entry: Entry, folder: Path) -> Entry:
    """Resolve its paths from its own file's folder, and drop the fields that are empty."""
    result = {name: value for name, value in entry.items() if value}
    for name in _FILE_FIELDS:
        if name in result:
            result[name] = str(folder / result[name])
    command = result.get("exec", {}).get("command", "")
    if os.sep in command:
        result["exec"] = result["exec"] | {"command": str(folder / command)}
    return result


def _access_from_pod() -> Access:
    settings = client.Configuration()
    config.load_incluster_config(settings)
    return Access(settings, HTTPHeaderDict())


def _log_in(cluster: Entry, user: Entry, shown_as: str) -> Access:
    """Give the library a kubeconfig with only this cluster and login, so that it has nothing left to choose."""
    server = _server_url(cluster, user)
    login = _choose_login(user) if server.startswith("https") else {}
    document = {
        "clusters": [{"name": "chosen", "cluster": cluster | {"server": server}}],
        "users": [{"name": "chosen", "user": login}],
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
    }
    settings = client.Configuration()
    config.load_kube_config_from_dict(document, "chosen", settings, persist_config=False)
    if "exec" in login and not (settings.api_key or settings.cert_file):
        raise KubeconfigError(f"The kubeconfig's plugin {login['exec']['command']} gave no login for {shown_as}.")
    return Access(settings, _impersonation_headers(user), cluster.get("proxy-url"))


def _server_url(cluster: Entry, user: Entry) -> str:
    """A server without a scheme is reached by TLS only if the cluster or the user has a setting for that."""
    server: str = cluster["server"]
    if "://" in server:
        return server
    has_tls = any(name.startswith(_TLS_PREFIXES) for name in [*cluster, *user])
    return f"https://{server}" if has_tls else f"http://{server}"


def _choose_login(user: Entry) -> Entry:
    """A token's file wins over the token, and any other login wins over a plugin."""
    login = dict(user)
    token = login.pop("token", "")
    token_file = login.pop("tokenFile", None)
    if token_file and (Path(token_file).exists() or not token):
        token = Path(token_file).read_text()
    if token.strip():
        login["token"] = token.strip()

    if any(name in login for name in _DIRECT_LOGINS):
        login.pop("exec", None)
    plugin = login.get("exec")
    if plugin and not shutil.which(plugin["command"]):
        message = f"The kubeconfig logs in with {plugin['command']}, which is not installed."
        raise KubeconfigError(f"{message} {plugin.get('installHint') or ''}".strip())
    return login


def _impersonation_headers(user: Entry) -> HTTPHeaderDict:
    headers = HTTPHeaderDict()
    if "as" in user:
        headers.add("Impersonate-User", str(user["as"]))
    if "as-uid" in user:
        headers.add("Impersonate-Uid", str(user["as-uid"]))
    for group in user.get("as-groups", []):
        headers.add("Impersonate-Group", str(group))
    for name, values in user.get("as-user-extra", {}).items():
        for value in values:
            headers.add(f"Impersonate-Extra-{quote(name, safe='')}", str(value))
    return headers
