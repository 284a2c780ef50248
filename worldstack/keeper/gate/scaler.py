"""Giving a pod to each sleeper that is wanted, and taking it from each instance that has fallen asleep."""

import json
import time
import traceback
from collections.abc import Callable, Collection
from pathlib import Path

from worldstack.keeper.formats.gate import POOLS_FILE, SCALER, pools_from_json
from worldstack.keeper.formats.paths import GATE_POOLS
from worldstack.keeper.gate.api_server import FAULTS, ApiServer
from worldstack.keeper.gate.orders import is_closed
from worldstack.keeper.gate.proxy import Proxy
from worldstack.keeper.gate.sleepers import Cause, Sleepers
from worldstack.keeper.reporting.paging import say

_TIMEOUT = 5
_REPEAT_SECONDS = 1
"""Another gate may scale an instance down just as this one wants it. So it is looked at for as long as it is wanted."""


class Scaler:
    def __init__(self, server: ApiServer, sleepers: Sleepers, commanded: Callable[[], Collection[str]]) -> None:
        """`commanded` names the instances for which other shards' commands are kept."""
        self._server = server
        self._sleepers = sleepers
        self._commanded = commanded
        self._settings = ""
        self._may_any_sleep = False
        self._tried_at: dict[tuple[str, int], float] = {}
        self._last_fault = ""
        self._read_settings()

    def _read_settings(self) -> None:
        text = Path(GATE_POOLS, POOLS_FILE).read_text()
        if text != self._settings:
            pools = pools_from_json(text)
            self._sleepers.configure(pools)
            self._may_any_sleep = any(each.sleepers for each in pools)
            self._settings = text

    def run(self) -> None:
        """Never returns."""
        proxy = None
        while True:
            try:
                self._read_settings()
                if not self._may_any_sleep:
                    time.sleep(1)
                    continue
                proxy = proxy or Proxy()
                self._round(proxy.await_held_worlds())
            except OSError:  # HAProxy has yet to start, or has gone.
                proxy = None
                time.sleep(0.1)
            except Exception:  # noqa: BLE001 The next round may do better.
                traceback.print_exc()
                time.sleep(1)

    def _round(self, held: list[str]) -> None:
        sleepers = self._sleepers
        commanded = self._commanded()
        for instance in (*held, *commanded):
            sleepers.note_use(instance, time.monotonic())
        if not is_closed():  # A restore of the database may have stopped the shards.
            for instance, cause in sleepers.to_wake(held, commanded, time.monotonic()):
                self._wake(instance, cause)
        for instance in sleepers.to_scale_down(time.monotonic()):
            if sleepers.may_sleep(instance, time.monotonic()) and self._scale(instance, 0):
                say(f"{instance} sleeps")

    def _wake(self, instance: str, cause: Cause) -> None:
        if self._scale(instance, 1):
            self._sleepers.note_wake(instance, cause, time.monotonic())
            say(f"{instance} wakes, for a {cause.name.lower()}")

    def _scale(self, instance: str, replicas: int) -> bool:
        """Returns whether it has changed anything."""
        if time.monotonic() - self._tried_at.get((instance, replicas), 0) < _REPEAT_SECONDS:
            return False
        self._tried_at[instance, replicas] = time.monotonic()
        self._tried_at.pop((instance, 1 - replicas), None)
        deployment = self._sleepers.deployment(instance)
        path = f"/apis/apps/v1/namespaces/{self._server.namespace}/deployments/{deployment}/scale"
        try:
            if json.loads(b"".join(self._server.lines(path, _TIMEOUT)))["spec"].get("replicas", 0) == replicas:
                return False
            list(self._server.lines(f"{path}?fieldManager={SCALER}", _TIMEOUT, {"spec": {"replicas": replicas}}))
        except FAULTS as error:
            if str(error) != self._last_fault:
                say(f"cannot scale {instance} to {replicas}: {error}")
            self._last_fault = str(error)
            return False
        self._last_fault = ""
        return True
