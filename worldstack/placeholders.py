"""Marks that stand for the values which only Pulumi knows."""

import re


def placeholder(what: str) -> str:
    """Marks a value that only Pulumi knows. It is valid nowhere, so it cannot be applied by accident."""
    return f"<pending:{what}>"


def has_placeholder(value: object) -> bool:
    return isinstance(value, str) and "<pending:" in value


def without_placeholders(text: str) -> str:
    return re.sub(r"<pending:[^>]*>", "", text)
