import pytest

from support import ARENA, SHARED
from worldstack import WorldstackError, WorldstackWarning, load_world

HEAD = 'organization = "studio"\nproject = "arena"\n'
GAME = HEAD + '[[shards]]\nid = "game"\n'
SERVICE = GAME + '[[services]]\nid = "meta"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "world.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_world(path)

    return load


def published(name):
    path = SHARED / "worlds" / f"{name}.toml"
    if not path.exists():
        pytest.skip("needs the published world.toml files, in ../shared/worlds")
    return path


@pytest.mark.parametrize(
    ("name", "shards"),
    [
        ("bare-bone", ["game"]),
        ("echo-image", ["game"]),
        ("multi-shard", ["chat", "game"]),
        ("multi-shard-newest", ["chat", "game"]),
        ("multi-shard-with-registry", ["chat", "game"]),
    ],
)
def test_published_worlds_load_without_a_warning(name, shards):
    assert [each.id for each in load_world(published(name)).instances] == shards


def test_a_published_v1_world_is_refused_by_name():
    with pytest.raises(WorldstackError, match=r"v1 world.*Redis and Nakama"):
        load_world(published("legacy-v1"))


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        (HEAD + '[[shards]]\nid = "shard 1"', "id", "shard1"),
        (HEAD + '[[shards]]\nid = "9lives"', "id", "9lives"),
        (GAME, "source", "shards/game"),
        (GAME + 'path = "./a//b/../c/"', "source", "a/c"),
        (GAME + 'path = "../elsewhere"', "source", "../elsewhere"),
        (GAME + 'log_level = "DEBUG"', "log_level", "debug"),
        (GAME + 'log_level = "trace"', "log_level", "trace"),
        (GAME + 'mode = " follower "', "mode", "FOLLOWER"),
        (GAME + "pool_size = -4", "instance_ids", ["game"]),
        (GAME + "pool_size = 3", "instance_ids", ["game", "game-2", "game-3"]),
    ],
)
def test_a_shard_is_read_as_the_engine_reads_it(load, text, field, value):
    assert getattr(load(text).shards[0], field) == value


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (GAME + "pool_size = 100000000000", "shards[0].pool_size: 100000000000 is too many: at most 100"),
        (HEAD + "".join(f'[[shards]]\nid = "s{n}"\npool_size = 100\n' for n in range(11)), "1,100 instances"),
        (GAME.replace("arena", "Rampage"), 'project: "Rampage" must be lowercase letters and digits'),
        (GAME.replace("arena", "Rampage"), 'Try "rampage"'),
        (GAME.replace('"game"', '"meta_svc"'), 'Try "meta-svc"'),
        (GAME + 'pool_size = 2\n[[shards]]\nid = "game-2"', 'instance "game-2" is also made by shard "game"'),
        (GAME + '[[shards]]\nid = "game"', '"game" is given 2 times'),
        (GAME.replace("game", "g" * 63) + "pool_size = 2", f'instance "{"g" * 63}-2" is over 63'),
        (GAME.replace("studio", "s" * 240), "snapshot bucket"),
        (GAME + 'log_level = "verbose"', 'log_level: "verbose" must be "trace", "debug"'),
        (GAME + 'pool_size = "3"', 'pool_size: "3" is not a whole number'),
        (GAME + "pool_size = true", "pool_size: true is not a whole number"),
        (GAME + "tick_rate = -1", "tick_rate: -1 must be greater than or equal to 0"),
        (GAME + 'path = "shards\\\\game"', "forward slashes"),
        (GAME + "[shards.resources.requests]\ncpu = 1\nmemory = 1", "shards[0].resources.limits: is missing"),
        (
            GAME + "resources = {requests = {cpu = 2, memory = 1}, limits = {cpu = 1, memory = 1}}",
            "limits.cpu (1) is below",
        ),
        (GAME + '[auth]\nmode = "argus"', "auth.url: is missing"),
        (GAME + '[auth]\nmode = "ARGUS"', 'auth.mode: "ARGUS" must be "dev" or "argus"'),
        (GAME + '[auth]\nurl = "https://a.example"', 'only for mode "argus"'),
        (GAME + '[auth]\nmode = "argus"\nurl = "https://a.example?x=1"', 'auth.url: "https://a.example?x=1" must be'),
        (HEAD, "shards: is missing"),
        (HEAD + '[shards]\nid = "game"', "shards: a table is not a list"),
        (SERVICE, "services[0].path: is missing"),
        (SERVICE + 'image = "x"\npath = "y"', "Keep one"),
        (SERVICE + 'image = "x"\nports = [0]', "services[0].ports[0]: 0 must be"),
        (SERVICE + 'image = "x"\nvolume = "data"', "must be an absolute path"),
        (SERVICE + 'image = "x"\nhealthcheck = ["curl"]', 'must start with "CMD"'),
        (SERVICE + 'image = "x"\nenv = {PORT = 80}', "services[0].env.PORT: 80 is not text. Put it in quotes."),
        (SERVICE + 'image = "x"\ndb = true\nconfig_db = true', "cannot also set db"),
        (SERVICE + 'path = "x"\nconfig_db = true\nports = [1]', "needs an image, not a path. Its ports must be [5432]"),
        (SERVICE.replace("meta", "game") + 'image = "x"', "is also a shard instance"),
        (SERVICE.replace("meta", "m" * 60) + 'image = "x"\nports = [1]', "fit 63 characters"),
        ('[cardinal]\nCARDINAL_NAMESPACE = "x"', "v1 world"),
        ("project = ", "is not valid TOML"),
        (GAME.encode("utf-16"), "is not UTF-8 text"),
        ("a = " + "[" * 5000, "is not valid TOML"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_fault_is_refused_with_its_file_field_and_value(load, text, problem):
    with pytest.raises(WorldstackError, match=r"world\.toml: ") as refusal:
        load(text)
    assert problem in str(refusal.value)


def test_all_of_a_files_problems_come_at_once(load):
    text = 'project = "Big"\n[[shards]]\nid = "a"\nlog_level = "x"\n[[shards]]\nid = "B"\n[[shards]]\nid = "a"\n'
    with pytest.raises(WorldstackError, match="5 problems") as refusal:
        load(text)
    places = [line.split(":")[0].strip() for line in str(refusal.value).splitlines()[1:]]
    assert places == ["organization", "project", "shards[0].log_level", "shards[1].id", "shards.a.id"]


def test_an_unknown_key_warns_and_suggests_the_right_one(load):
    with pytest.warns(WorldstackWarning, match=r'shards\[0\].pool-size: is not a setting. Did you mean "pool_size"'):
        assert load(GAME + "pool-size = 3").shards[0].pool_size == 1


def test_capitals_in_the_organization_warn_that_commands_will_fail(load):
    with pytest.warns(WorldstackWarning, match="refuse every command"):
        assert load(GAME.replace("studio", "Argus")).organization == "Argus"


def test_the_auth_url_loses_its_trailing_slashes(load):
    assert load(GAME + '[auth]\nmode = "argus"\nurl = "https://a.example//"').auth.url == "https://a.example"


def test_a_file_saved_on_windows_is_the_same_world(load):
    text = (ARENA / "world.toml").read_text()
    assert load(text.replace("\n", "\r\n").encode("utf-8-sig")) == load(text)
