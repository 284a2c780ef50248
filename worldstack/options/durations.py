"""Lengths of time, as people write them."""

import re
from datetime import timedelta

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def parse_duration(text: object) -> timedelta:
    match = re.fullmatch(r"([1-9]\d{0,7}) ?([smhd])", str(text).strip().lower())
    if not match:
        raise ValueError(f'"{text}" is not a length of time, such as "12h" or "3d".')
    number, unit = match.groups()
    length = timedelta(**{_UNITS[unit]: int(number)})
    if length > timedelta(days=365):
        raise ValueError(f'"{text}" is more than a year.')
    return length
