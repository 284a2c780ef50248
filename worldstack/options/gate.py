"""The settings of the gate."""

from typing import Annotated

from pydantic import Field

from worldstack.options.pods import Resources
from worldstack.options.values import Image
from worldstack.validation import Switchable

GATE_IMAGE = "docker.io/library/haproxy:2.6.31-alpine"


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
    route_each_instance: bool = False
    """This gives each instance a route object of its own, as it has without the gate. Turn it on to patch one of
    them."""
    image: Image = GATE_IMAGE
    """The image must be HAProxy 2.6 or later, with Lua."""
    resources: Resources = Field(default_factory=Resources)
