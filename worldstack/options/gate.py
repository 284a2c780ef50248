"""The settings of the gate."""

from typing import Annotated

from pydantic import Field

from worldstack.options.pods import Resources
from worldstack.options.values import Image
from worldstack.validation import Switchable

GATE_IMAGE = "docker.io/library/haproxy:2.6.32-alpine"


class Gate(Switchable):
    """`gate = false` is short for `enabled = false`. A game with no routing or no keeper has no gate."""

    enabled: bool = True
    replicas: Annotated[int, Field(ge=1, le=100)] | None = None
    """The default is 2 on a protected tier, and otherwise 1."""
    hold_seconds: Annotated[int, Field(ge=1, le=600)] = 30
    """How long a request waits for its world. After that, the client gets `unavailable`."""
    hold_requests: Annotated[int, Field(ge=1, le=10000)] = 1000
    """How many requests may wait for one world, at each replica of the gate. Four times as many may wait for all
    worlds together."""
    player_rate: Annotated[int, Field(ge=0, le=1_000_000)] = 200
    """How many requests a second one player may send, at each replica of the gate. Those beyond that get
    `resource_exhausted`. 0 turns the limit off."""
    max_request_bytes: Annotated[int, Field(ge=0, le=2**30)] = 1_048_576
    """A request with a larger body gets `resource_exhausted`. 0 turns this limit and the next off."""
    max_compressed_bytes: Annotated[int, Field(ge=0, le=2**30)] = 1024
    """The limit for a body that the client has compressed. The gate cannot unpack it, and the engine may get a thousand
    times as much."""
    kept_commands: Annotated[int, Field(ge=0, le=100_000)] = 10_000
    """How many commands from other shards are kept for one world while it is away. With 0 the gate does not listen for
    them, and no instance can sleep."""
    kept_bytes: Annotated[int, Field(ge=1024, le=2**30)] = 32 * 2**20
    """How much memory the kept commands of all worlds may take. A world gets half of what the others leave."""
    kept_seconds: Annotated[int, Field(ge=1, le=86400)] = 300
    """How long such a command is kept. After that it is dropped, and counted."""
    wakes_a_minute: Annotated[int, Field(ge=1, le=10000)] = 30
    """How many sleeping instances each replica wakes in a minute for players' requests. It wakes as many again for
    commands from other shards, and for `keep_awake`. The others wait their turn."""
    max_connections: Annotated[int, Field(ge=1, le=1_000_000)] = 8000
    """How many connections each replica takes from the router. Behind an HTTP/1.1 router, each event stream is one.
    Allow about 50 kB of memory for each."""
    drain_seconds: Annotated[int, Field(ge=0, le=600)] | None = None
    """How long a replica that is stopping goes on taking requests, while the router learns that it is going. The
    default is 5. It is 60 with `routing.gke` or the kind `ingress`, since a cloud's load balancer is slow to learn."""
    route_each_instance: bool = False
    """This gives each instance a route object of its own, as it has without the gate. Turn it on to patch one of
    them."""
    image: Image = GATE_IMAGE
    """The image must be an Alpine variant of HAProxy 2.6 or later, which has Lua and `wget`."""
    resources: Resources = Field(default_factory=Resources)
