"""Settings near the edge of what Kubernetes takes, for property tests."""

from hypothesis import strategies as st


def one(*choices):
    return st.sampled_from(choices)


def some(**keys):
    return st.fixed_dictionaries({}, optional=keys)


def either(**keys):
    return st.one_of(*(st.fixed_dictionaries({name: values}) for name, values in keys.items()))


words = st.lists(one("a", "a", "0", "B", "-", ".", "_", "/", "é", "x" * 31, "y" * 62), max_size=5).map("".join)
_terms = one("*", "?", "0", "1", "6", "7", "07", "12", "31", "60", "1-5", "5-1", "0-7", "*/7", "*/0",
    "2/3", "1/2/3", "1-5/2", "sun", "MON-fri", "sat-sun", "jul", "L", "5L", "15W", "1#2", "1,", "1,3")  # fmt: skip
schedules = st.one_of(
    st.builds(lambda place, term: " ".join([*"*" * place, term, *"*" * (4 - place)]), st.integers(0, 4), _terms),
    one("@daily", "@Daily", "@reboot", "@every 10m", "@every 1h30m", "@every 1d", "@every", "* * * *", "* * * * * *"),
    one("TZ=UTC 0 3 * * *", "0 0 30 2 *", "0\t3  * * *"),
)
tolerations = some(
    key=one("", "a", "a b"),
    operator=one("Equal", "Exists"),
    value=one("", "a", "a b"),
    effect=one("NoSchedule", "NoExecute"),
    tolerationSeconds=one(0, 5),
).filter(lambda each: any(each.values()))
_amounts = st.dictionaries(
    one("cpu", "memory", "ephemeral-storage", "nvidia.com/gpu", "hugepages-2Mi", "ram", "kubernetes.io/x"),
    one("0", "1", "+2", "1.5", "100m", "1K", "8Gi", "1e9", ".5Gi", "-1", "3Mi"),
    max_size=1,
)
_resources = some(requests=_amounts, limits=_amounts) | _amounts.map(lambda both: {"requests": both, "limits": both})
_numbers, _tables = one(0, 1, 3, 2**31), st.dictionaries(words, words, min_size=1, max_size=1)
_pods = {
    "pull_secrets": st.lists(one("a", "a.b", "A"), max_size=2),
    "service_account": words,
    "tolerations": st.lists(tolerations, min_size=1, max_size=2),
    **dict.fromkeys(("node_selector", "labels", "annotations"), _tables),
}
_workload = {
    **_pods,
    "resources": _resources,
    "env": st.dictionaries(
        words, words | st.fixed_dictionaries({"name": words, "key": words | one(".", "..a")}), max_size=1
    ),
    "mounts": st.dictionaries(
        one("/tmp", "/data", "/a", "/a/b", "/worldstack/bin", "/a/../b"), one("a", "a.b"), max_size=2
    ),
    "grace_period": _numbers,
    "eviction": one("avoid", "block"),
}
_volume = {"storage_size": one("0", "1Gi", "1.5Gi", "1e10"), "storage_class": words}
stack_settings = either(
    pods=either(**_pods),
    shards=either(game=either(**_workload, boot_timeout=_numbers)),
    services=either(files=either(**_workload, **_volume, user=_numbers, replicas=_numbers)),
    gate=either(replicas=_numbers, resources=_resources),
    backups=either(schedule=schedules, resources=_resources, mounts=_workload["mounts"], env=_workload["env"]),
    provisioned=either(**dict.fromkeys(("nats", "db"), either(resources=_resources, **_volume))),
    network_policies=either(
        routers=some(
            namespaces=st.lists(words | one("*"), max_size=2),
            cidrs=st.lists(one("10.0.0.0/8", "::/0", "10.0.0.1"), max_size=1),
        )
    ),
    host=words,
)
