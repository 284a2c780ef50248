"""The tutorial's commands, and then the runbook's on the production that it has made."""

import re

import pytest

from support import ROOT
from support.players import Player

ASKS = re.compile(r"worldstack (up|promote|rollback|close|restart|snapshot restore) ")


def commands(page):
    return "".join(re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs" / page).read_text())).splitlines()


@pytest.mark.before_release
@pytest.mark.long
def test_the_tutorial_leads_to_production_and_the_runbook_works_there(repository, vault):
    def run(line):
        if ASKS.match(line):
            line += " --yes"
        elif line.startswith("pulumi stack init"):
            line += f" --secrets-provider={vault}"
        repository.run("bash", "-ec", line)

    game = repository.game
    player = Player(f"http://{game}.production.test:{repository.sandbox.web_port}/{game}/game", game, "game")
    tutorial = commands("tutorial.md")
    for number, line in enumerate(tutorial):
        run(line)
        if number == tutorial.index("worldstack promote staging production"):
            repository.sandbox.clear(f"{game}-local")
            player.join("ada")
    player.join("grace")
    assert "hello" in repository.run("worldstack", "logs", "production", "game")

    for line in commands("runbook.md"):
        run(line)
    assert "hello" not in repository.run("worldstack", "logs", "production", "game")
    player.expect("ada")
