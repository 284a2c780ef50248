"""Calling the webhook once when this pod's world falls sick, and once when that is over."""

import json
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

from worldstack.keeper.formats.status import KeeperStatus, Sickness
from worldstack.keeper.host import replacing
from worldstack.keeper.reporting.paging import call_webhook, game_of, page_of

_ROUND_SECONDS = 1
_RETRY_SECONDS = 30
_RECOVERIES = {
    Sickness.NOT_SAVING: "saves again",
    Sickness.SLOW: "keeps its tick rate again",
    Sickness.CRASHED: "has stopped crashing",
}


class Pager:
    def __init__(self, variables: Mapping[str, str], webhook: Path, memory: Path) -> None:
        """The file `memory` outlives this keeper. The file `webhook` may come, go or change at any time."""
        self._variables = variables
        self._webhook = webhook
        self._memory = memory
        told = json.loads(memory.read_text() or "{}") if memory.exists() else {}
        self._paged = set(map(Sickness, told.get("paged", [])))
        self._crashes_told: int = told.get("crashes", 0)

    def run(self, status: Callable[[], KeeperStatus]) -> None:
        """Never returns."""
        while True:
            try:
                has_told_all = self.tell(status())
            except Exception:  # noqa: BLE001 The next round may do better.
                traceback.print_exc()
                has_told_all = False
            time.sleep(_ROUND_SECONDS if has_told_all else _RETRY_SECONDS)

    def tell(self, status: KeeperStatus) -> bool:
        """Returns False if the webhook has failed."""
        for sickness in Sickness:
            was_paged = sickness in self._paged
            news = self._recovery(status, sickness) if was_paged else self._page(status, sickness)
            url = self._webhook.read_text().strip() if news and self._webhook.exists() else ""
            if not url:
                continue
            if not call_webhook(self._variables, url, news):
                return False
            if was_paged:
                self._paged.remove(sickness)
            else:
                self._paged.add(sickness)
            if sickness is Sickness.CRASHED:
                self._crashes_told = status.crashes
            with replacing(self._memory) as file:
                file.write(json.dumps({"paged": sorted(self._paged), "crashes": self._crashes_told}).encode())
        return True

    def _page(self, status: KeeperStatus, sickness: Sickness) -> str:
        trouble = status.sicknesses.get(sickness)
        is_old_news = sickness is Sickness.CRASHED and status.crashes == self._crashes_told
        if not trouble or is_old_news:
            return ""
        return page_of(self._variables, [f"{status.instance} {trouble}"])

    def _recovery(self, status: KeeperStatus, sickness: Sickness) -> str:
        world = f"World {status.instance} of {game_of(self._variables)}"
        if not status.holds_lease:
            return f"{world} has left the pod in which it was sick."
        shows_itself = status.looks_well or status.tick_trouble
        if shows_itself and sickness not in status.sicknesses:
            return f"{world} {_RECOVERIES[sickness]}."
        return ""
