"""Names that DNS and Kubernetes accept."""

import hashlib
import re

MAX_LABEL = 63
LABEL = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")


def sanitise(text: str) -> str:
    """World Engine's own rule for making a label of any text. Different texts may give the same label."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-") or "unknown"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def dns_label(text: str, limit: int = MAX_LABEL) -> str:
    """`text` if it can name any kind of object; otherwise the nearest name that can, kept distinct by a hash."""
    if LABEL.fullmatch(text) and text[0].isalpha() and len(text) <= limit:
        return text
    label = sanitise(text)
    stem = label if label[0].isalpha() else f"w-{label}"
    suffix = f"-{digest(text)}"
    return stem[: limit - len(suffix)].rstrip("-") + suffix


def check_label(text: str) -> str:
    if len(text) > MAX_LABEL:
        raise ValueError(f'"{text[:100]}" has {len(text)} characters, and may have {MAX_LABEL}.')
    if not LABEL.fullmatch(text):
        advice = f' Try "{sanitise(text)}".' if re.search("[A-Za-z0-9]", text) else ""
        raise ValueError(f'"{text}" must be lowercase letters and digits, joined by single hyphens.{advice}')
    return text
