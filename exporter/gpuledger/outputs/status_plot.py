"""A card's recent states as an SVG."""

from itertools import groupby, pairwise

from gpuledger.common import units
from gpuledger.ledger.accounts import SECOND, States


def plot(totals: tuple[States, ...], is_current: bool) -> str:
    """A column for each step, as wide as it was long, with the states stacked in it."""
    steps = [step for step in (later.since(earlier) for earlier, later in pairwise(totals)) if any(step)]
    if not steps:
        return ""
    whole = sum(map(sum, steps))
    paths = dict.fromkeys(States._fields, "")
    left = 0.0
    for heights, alike in groupby(steps, key=lambda step: [round(100 * part / sum(step)) for part in step]):
        width, top = 1000 * sum(map(sum, alike)) / whole, 100
        for state, height in zip(States._fields, heights, strict=True):
            top -= height
            if height:
                paths[state] += f"M{left:.1f} {top}H{left + width:.1f}v{height}H{left:.1f}z"
        left += width
    shapes = "".join(f'<path class="{state}" d="{path}"/>' for state, path in paths.items() if path)
    length = units.duration(whole / SECOND)
    start, end = (f"{length} ago", "now") if is_current else (f"{length} earlier", "last reading")
    return (
        f'<svg viewBox="0 0 1000 100" preserveAspectRatio="none" role="img" aria-label="States from {start} to {end}">'
        f'{shapes}</svg><p class="axis"><span>{start}</span><span>{end}</span></p>'
    )
