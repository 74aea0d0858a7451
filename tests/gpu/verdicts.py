"""What both makers' checks share."""

from typing import NamedTuple


class Verdict(NamedTuple):
    passed: bool | None
    """None where the card has nothing to check."""
    detail: str


def dropped(scrape):
    counts = {s.labels["reading"]: s.value for s in scrape.select("dropped_readings_total") if s.value}
    return Verdict(not counts, str(counts or "none"))
