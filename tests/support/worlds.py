"""Worlds with awkward names, for property tests."""

from hypothesis import strategies as st

names = st.one_of(
    st.sampled_from(["db", "nats", "game", "game-2", "a-service", "a-shard", "a", "0", "on", "x" * 63, "x" * 62 + "y"]),
    st.from_regex(r"[a-z0-9]{1,30}(-[a-z0-9]{1,28})?", fullmatch=True),
)
shards = st.fixed_dictionaries({"id": names}, optional={"pool_size": st.integers(-1, 3)})
services = st.fixed_dictionaries(
    {"id": names, "image": st.just("busybox")},
    optional={"ports": st.lists(st.integers(1, 65535), max_size=2), "volume": st.just("/data")},
)
world_documents = st.fixed_dictionaries(
    {
        "organization": st.from_regex(r"[A-Za-z0-9_-]{1,70}", fullmatch=True),
        "project": names,
        "shards": st.lists(shards, min_size=1, max_size=3, unique_by=lambda shard: shard["id"]),
        "services": st.lists(services, max_size=2, unique_by=lambda service: service["id"]),
    }
)
