"""The keeper calls the webhook once when its world falls sick, and once when that is over."""

from dataclasses import replace

import pytest

from worldstack.keeper.formats.status import KeeperStatus
from worldstack.keeper.sidecar import pager

VARIABLES = {"CARDINAL_ORG": "studio", "CARDINAL_PROJECT": "arena", "POD_NAMESPACE": "live"}
WELL = KeeperStatus("game", holds_lease=True, looks_well=True)
BOOTING = replace(WELL, looks_well=False)
UNSAVED = replace(BOOTING, save_trouble="has not saved for 12 s.")
CRASHED = replace(WELL, crashes=1, crash_trouble="crashed 1 s ago: panic: boom")


class Webhook:
    def __init__(self, folder):
        self.folder = folder
        self.is_up = True
        self.texts = []
        (folder / "webhook").write_text("https://hooks.example.com/1\n")

    def call(self, variables, url, text):
        assert url == "https://hooks.example.com/1"
        if self.is_up:
            self.texts.append(text.splitlines()[-1])
        return self.is_up

    def see(self, *statuses):
        """Each is seen by a keeper that has just been restarted."""
        for status in statuses:
            pager.Pager(VARIABLES, self.folder / "webhook", self.folder / "memory").tell(status)
        return self.texts


@pytest.fixture
def webhook(tmp_path, monkeypatch):
    made = Webhook(tmp_path)
    monkeypatch.setattr(pager, "call_webhook", made.call)
    return made


def test_a_sickness_is_not_over_until_a_save_shows_that(webhook):
    assert webhook.see(WELL, UNSAVED, UNSAVED, BOOTING, UNSAVED, WELL, WELL) == [
        "game has not saved for 12 s.",
        "World game of studio_arena in live saves again.",
    ]


def test_more_crashes_are_no_new_page_and_nor_is_one_in_a_pod_that_the_world_has_left(webhook):
    again = replace(CRASHED, crashes=2)
    left = replace(again, holds_lease=False)
    assert webhook.see(CRASHED, again, left, left, again) == [
        "game crashed 1 s ago: panic: boom",
        "World game of studio_arena in live has left the pod in which it was sick.",
    ]


def test_a_page_that_fails_is_sent_again(webhook):
    webhook.is_up = False
    assert webhook.see(CRASHED) == []
    webhook.is_up = True
    assert webhook.see(CRASHED, CRASHED) == ["game crashed 1 s ago: panic: boom"]


def test_with_no_webhook_nobody_is_called(webhook):
    (webhook.folder / "webhook").unlink()
    assert webhook.see(CRASHED) == []
