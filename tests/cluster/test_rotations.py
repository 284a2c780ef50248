"""New passwords for the provisioned NATS and Postgres."""

import pytest

from support.load import NO_FAULTS, under_load
from support.waiting import eventually

pytestmark = [pytest.mark.long, pytest.mark.before_release]

SERVICES = """
[[services]]
id = "scores"
path = "."
db = true
"""


def psql(stack, game, dsn, query="select 1", status=0):
    return stack.kubectl("exec", f"{game}-db-0", "--", "psql", dsn, "-Atc", query, status=status)


def test_rotating_both_passwords_under_load_loses_no_row_and_ends_the_old_ones(new_stack, sandbox, game):
    stack = new_stack(pins={"db": "provision", "nats": "provision"})
    stack.project.append("world.toml", SERVICES)
    stack.up()
    before = stack.pod_uids()
    old_dsn = stack.secret(f"{game}-db", "uri")
    old_url = stack.secret(f"{game}-nats", "url")

    with under_load(stack.player(), players=1) as outcome:
        stack.configure(provisioned={kind: {"password_generation": 2} for kind in ("db", "nats")})
        stack.up()

    assert outcome.faults == NO_FAULTS
    rows = psql(stack, game, stack.secret(f"{game}-db", "uri"), "select name from players")
    assert rows.split() == stack.player().players()
    assert {name for name, uid in stack.pod_uids().items() if uid == before[name]} == {f"{game}-db", f"{game}-nats"}
    psql(stack, game, old_dsn, status=2)
    for is_restarted in (False, True):
        if is_restarted:
            stack.kubectl("delete", "pod", f"{game}-nats-0", "--grace-period=1")
        eventually(lambda: sandbox.nats(f"--server={stack.secret(f'{game}-nats', 'url')}", "account", "info"))
        sandbox.nats(f"--server={old_url}", "account", "info", status=1)


def test_an_old_password_works_until_the_stacks_that_pin_it_have_the_new_one(new_stack, game):
    lender = new_stack(
        "lender", pins={"db": "provision"}, stopped=["game"], provisioned={"db": {"password_generation": 2}}
    )
    borrower = new_stack("borrower", pins={"db": {"stack": "lender"}, "nats": "provision"})
    lender.up()
    borrower.up()
    old = lender.secret(f"{game}-db", "uri")

    lender.configure(provisioned={"db": {"password_generation": 3}})
    assert f"These stacks pin the old password of {game}-db: {game}.borrower" in lender.up()
    borrower.player().join("ada")
    borrower.up()
    borrower.player().join("grace")
    assert psql(lender, game, old, "select name from players") == "ada\ngrace\n"

    assert "old password" not in lender.up()
    psql(lender, game, old, status=2)
