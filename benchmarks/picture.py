"""The README's picture: the replies that players got during one release."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from support.load import Outcome

_SECONDS, _BEFORE, _BAR = 14, 3, 0.2
_WIDTH, _ROW = 840, 120


def as_svg(outcomes: Mapping[str, Outcome]) -> str:
    """A row for each, lined up at the start of its longest pause."""
    parts, scale = [], _WIDTH / _SECONDS
    for row, (name, outcome) in enumerate(outcomes.items()):
        times, floor = sorted(outcome.times), (row + 1) * _ROW - 14
        start = max(pairwise(times), key=lambda pair: pair[1] - pair[0])[0] - _BEFORE
        title = (
            f"{name}: {len(outcome.failed)} requests failed, and the longest pause was {outcome.longest_pause:.1f} s"
        )
        parts.append(f'<text x="10" y="{floor - 84}" font-weight="bold">{title}</text>')
        for colour, moments in (("#2da44e", times), ("#cf222e", outcome.failure_times)):
            bars = Counter(int((each - start) / _BAR) for each in moments if 0 <= each - start < _SECONDS)
            for bar, count in sorted(bars.items()):
                x, height = 10 + bar * _BAR * scale, min(3 * count, 72)
                place = f'x="{x:.0f}" y="{floor - height}" width="{_BAR * scale - 2:.0f}" height="{height}"'
                parts.append(f'<rect {place} fill="{colour}"/>')
    bottom = len(outcomes) * _ROW + 4
    parts += (f'<text x="{10 + second * scale:.0f}" y="{bottom}">{second} s</text>' for second in range(0, _SECONDS, 2))
    parts.append(f'<text x="10" y="{bottom + 24}">Eight players: green is answered, red has failed.</text>')
    size = f'width="{_WIDTH + 20}" height="{bottom + 36}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#1f2328">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
