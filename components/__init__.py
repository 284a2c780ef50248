"""Pulumi components for a game and its helpers, and the program that composes them for a stack."""

from worldstack.components.component import Delivery
from worldstack.components.game import Game
from worldstack.components.helpers import Nats, OtelCollector, Postgres
from worldstack.components.program import program

__all__ = ["Delivery", "Game", "Nats", "OtelCollector", "Postgres", "program"]
