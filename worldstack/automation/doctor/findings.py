"""What one check found."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["ok", "FAILED", "unchecked"]


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    detail: str
    remedy: str = ""


def ok(detail: str) -> Finding:
    return Finding("ok", detail)


def failed(detail: str, remedy: str = "") -> Finding:
    return Finding("FAILED", detail, remedy)


def unchecked(detail: str, remedy: str = "") -> Finding:
    return Finding("unchecked", detail, remedy)
