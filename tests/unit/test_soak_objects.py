"""How a soak and the webhook reach the keepers, without restarting their pods."""

import pytest

from worldstack.errors import WorldstackError
from worldstack.k8s.objects.common import key_of
from worldstack.k8s.objects.secrets import secrets_used

SETTINGS = "ConfigMap/arena-keeper-settings"
GAME = "Deployment/arena-game-shard"


def objects(project, tier="local", **config):
    return {key_of(each): each for each in project.plan(tier=tier, tag="1", **config).objects}


def test_the_first_running_instance_of_each_pool_soaks_and_its_pod_stays_as_it_is(project):
    soak = {"shards": {"*": {"soak": "10m"}}}
    plain, soaking = objects(project), objects(project, **soak)
    assert soaking[SETTINGS]["data"] == plain[SETTINGS]["data"] | {"game.soak": "600", "lobby.soak": "600"}
    assert soaking[GAME]["spec"] == plain[GAME]["spec"] | {"progressDeadlineSeconds": 1200}
    assert "game-2.soak" in objects(project, stopped=["game"], **soak)[SETTINGS]["data"]


@pytest.mark.parametrize(("soak", "cause"), [(600, "not a length of time"), ("2d", "more than a day")])
def test_a_soak_that_is_no_time_or_too_long_is_refused(project, soak, cause):
    with pytest.raises(WorldstackError, match=f"shards.game.soak: .*{cause}"):
        objects(project, shards={"game": {"soak": soak}})


def test_no_world_needs_the_secret_of_the_webhook(project):
    project.add_tiers(
        '[paged]\nextends = "local"\nsnapshots.checkpoints.webhook.secret = { name = "pager", key = "url" }'
    )
    pod = objects(project, "paged")[GAME]["spec"]["template"]["spec"]
    assert secrets_used(pod, with_optional=True) - secrets_used(pod) == {("pager", "url")}
