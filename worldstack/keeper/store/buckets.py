"""Making and configuring JetStream's buckets: the game's one for checkpoints, and the engine's one for each world.

The engine's buckets are left as it made them: it panics on any difference in their configuration.
"""

import json
import sys
from collections.abc import Mapping
from typing import Any

from worldstack.keeper.store.base import StoreError
from worldstack.keeper.store.nats_connection import Connection
from worldstack.keeper.store.streams import Reply, Streams, accepted, api_subject

UNLIMITED = -1

_STREAM_EXISTS = 10058
_NOT_CLUSTERED = 10074
_NO_SUCH_TIER = 10120
_NO_PEERS = 10005
_REPLICAS = 3
_UNSETTLED = "worldstack.unsettled"
"""In the metadata of an engine's bucket, for as long as it has more replicas than the engine gave it."""


class Buckets:
    def __init__(self, nats: Connection, checkpoints: str, max_bytes: int) -> None:
        """`checkpoints` names the bucket for those, and `max_bytes` is its cap."""
        self._nats = nats
        self._streams = Streams(nats)
        self._checkpoints = checkpoints
        self._max_bytes = max_bytes

    def settings(self, bucket: str) -> dict[str, Any]:
        """Empty if there is no such bucket."""
        return dict(self._streams.info(bucket).get("config", {}))

    def are_checkpoints_replicated(self) -> bool:
        return bool(self.settings(self._checkpoints).get("num_replicas", 1) > 1)

    def create_for_checkpoints(self) -> None:
        """It gets three replicas, unless the server or the account allows only one."""
        bucket = self._checkpoints
        settings = {
            "name": f"OBJ_{bucket}",
            "subjects": [f"$O.{bucket}.C.>", f"$O.{bucket}.M.>"],
            "discard": "new",
            "storage": "file",
            "max_bytes": self._max_bytes,
            "allow_rollup_hdrs": True,
            "allow_direct": True,
        }
        error = self._streams.attempt("CREATE", bucket, settings | {"num_replicas": _REPLICAS})
        if error and _allows_only_one_replica(error):
            error = self._streams.attempt("CREATE", bucket, settings | {"num_replicas": 1})
        if error and error.get("err_code") != _STREAM_EXISTS:  # If it exists, another instance was first.
            raise StoreError(f"cannot create bucket {bucket}: {error['description']}")

    def update_for_checkpoints(self) -> None:
        """Gives it the cap that the settings ask for, and three replicas if NATS has room for them by now."""
        settings = self.settings(self._checkpoints)
        if not settings:
            return
        if self._max_bytes not in (UNLIMITED, settings["max_bytes"]):
            self._streams.call("UPDATE", self._checkpoints, settings | {"max_bytes": self._max_bytes})
        if settings["num_replicas"] == 1:
            self._replicate(self._checkpoints)

    def recreate(self, bucket: str, settings: Mapping[str, Any]) -> None:
        """Makes an engine's bucket on a server that answers. If this fails, it may yet be made, and need `settle`.

        NATS takes a lost server for a live one for up to four minutes, and favours it, as it has the fewest streams.
        A placement would be a difference to the engine. So the bucket starts with three replicas, which elect a
        live leader, and then goes down to one, which is the leader's.
        """
        if not self.are_checkpoints_replicated():
            self._streams.call("CREATE", bucket, settings)
            return
        metadata = {**settings.get("metadata", {}), _UNSETTLED: "true"}
        replicated = {**settings, "num_replicas": _REPLICAS, "metadata": metadata}
        error = self._streams.attempt("CREATE", bucket, replicated)
        if error:  # There may be room for one replica, and not for three.
            self._streams.call("CREATE", bucket, settings)
        else:
            self.settle(bucket, replicated)

    def settle(self, bucket: str, settings: Mapping[str, Any]) -> bool:
        """If these are the settings of a bucket that `recreate` has not finished, finish it and return True."""
        metadata = dict(settings.get("metadata", {}))
        if not metadata.pop(_UNSETTLED, None):
            return False
        self._streams.call("UPDATE", bucket, {**settings, "num_replicas": 1, "metadata": metadata})
        return True

    def delete(self, bucket: str) -> None:
        """Only the bucket's own server would reply, so with that one lost we ask whether the bucket has gone."""
        reply = self._nats.ask(api_subject("DELETE", bucket), b"")
        if reply:
            accepted(json.loads(reply))
        elif self.settings(bucket):
            raise StoreError(f"NATS has not deleted bucket {bucket}")

    def _replicate(self, bucket: str) -> None:
        info = self._streams.info(bucket)
        if not info.get("cluster", {}).get("name"):  # A lone server.
            return
        error = self._streams.attempt("UPDATE", bucket, info["config"] | {"num_replicas": _REPLICAS})
        if error and not _allows_only_one_replica(error):
            # Not raised, since that would stop the checkpoints, which one replica can still take.
            print(f"bucket {bucket} still has one replica: {error['description']}", file=sys.stderr)


def _allows_only_one_replica(error: Reply) -> bool:
    """Whether a refusal of three is for good, and not for a server that is away or short of room."""
    if error.get("err_code") == _NO_PEERS:
        # A cluster of two. NATS adds its reasons after a comma if it has passed any server over.
        return bool(error["description"] == "no suitable peers for placement")
    return error.get("err_code") in (_NOT_CLUSTERED, _NO_SUCH_TIER)
