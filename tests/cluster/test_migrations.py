"""A migration runs once, between the database and the game."""

import re

import pytest

from worldstack.options.postgres import POSTGRES_IMAGE

CONFIG_DB = f'''
[[services]]
id = "pg"
image = "{POSTGRES_IMAGE}"
config_db = true
volume = "/var/lib/postgresql/data"
'''


def migration(sql):
    return {"image": POSTGRES_IMAGE, "command": ["sh", "-c", 'psql "$DB_DSN" -c "$0"'], "args": [sql]}


@pytest.mark.long
def test_a_migration_runs_once_after_a_dump_and_a_failed_one_rolls_nothing(new_stack, game):
    stack = new_stack(pins={"db": "provision"}, migrations=migration("create table runs as select 1 as number"))

    def in_database(*command):
        return stack.kubectl("exec", f"{game}-db-0", "--", *command)

    def runs():
        return stack.psql("table runs").split()

    log = stack.worldstack("up", "--yes")
    assert re.search(r"(?s)migration \S+ will run.*-db is ready.*Migration \S+ is done.*Wave 1 of 1", log), log
    before = stack.pod_uids()

    stack.configure(tag="v2", migrations=migration("insert into later values (2)"))
    assert re.search(r'(?s)at /var/lib/postgresql/kept-.*relation "later" does not exist', stack.up(status=None))
    assert stack.pod_uids() == before
    assert stack.get(stack.shard)["metadata"]["generation"] == 1
    assert "does not exist" in stack.worldstack("logs", "migration")

    stack.psql("create view later as table runs")
    stack.up()
    assert runs() == ["1", "2"]
    assert stack.worldstack("diff") == ""
    newest = in_database("sh", "-c", "pg_restore --file=- $(ls -t /var/lib/postgresql/before-*.dump | head -n 1)")
    assert "TABLE public.runs" in newest
    assert "later" not in newest


@pytest.mark.before_release
def test_a_rollback_does_not_run_its_old_migration_again(new_stack):
    stack = new_stack(pins={"db": "provision"}, migrations=migration("create table runs as select 1"))
    stack.up()
    stack.configure(tag="v2", migrations=migration("insert into runs values (2)"))
    stack.up()
    assert "no changes" in stack.worldstack("preview")

    stack.project.add_tiers('pods.labels.team = "play"')
    assert "migration" not in stack.worldstack("rollback", "--yes").replace("migrations", "")
    assert stack.psql("table runs").split() == ["1", "2"]


@pytest.mark.before_release
def test_a_games_own_database_starts_before_its_migration(new_stack, game):
    stack = new_stack(migrations=migration("create table runs as select 1"), stopped=["game"])
    stack.project.append("world.toml", CONFIG_DB)
    stack.up()
    script = f"psql -U postgres {game} -Atc 'table runs'; ls /var/lib/postgresql/data"
    assert re.match(
        r"1\nbefore-\S+\.dump\n", stack.kubectl("exec", f"deployment/{game}-pg-service", "--", "sh", "-c", script)
    )
