"""Filters that match nothing: a slip of the hand, or a name with no job in the period."""

import difflib
import re
from collections.abc import Collection, Iterator

from gpuledger.common.errors import Problem
from gpuledger.common.text import listed
from gpuledger.history.base import Filters, History
from gpuledger.history.grouping import GroupedTotals
from gpuledger.history.periods import REMEMBERED_SECONDS
from gpuledger.history.records import Capacity
from gpuledger.inputs.times import Period

_MOST_TRIED = 50
"""Each is set against every known name."""


class FilterValues:
    def __init__(self, history: History, period: Period, filters: Filters, capacity: Capacity) -> None:
        self._history, self._period, self._filters = history, period, filters
        self._hardware = {
            "node": {node.node for node in capacity.nodes},
            "model": {card.model for node in capacity.nodes for card in node.cards},
        }

    def _known(self, field: str, period: Period) -> set[str]:
        return self._hardware.get(field) or self._history.names(field, period)

    def hint(self) -> str:
        """To follow the news that nothing matches."""
        for field, values in self._filters.items():
            known = self._known(field, self._period)
            for value in sorted(set(values) - known)[:_MOST_TRIED]:
                if similar := _similar(value, known):
                    return _did_you_mean(similar)
        return ""

    def notes(self, grouped: GroupedTotals) -> Iterator[str]:
        """On the values among several that add nothing. Raises Problem for one that looks mistyped."""
        for field, values in self._filters.items():
            if len(set(values)) < 2:
                continue
            found = self._known(field, self._period) if field == "node" else grouped.by(field)
            if unmatched := sorted(set(values).difference(found)):
                self._refuse_slips(field, unmatched)
                yield f"No job in this report has the {field} {listed([f'{v!r:.80}' for v in unmatched], 'or')}."

    def _refuse_slips(self, field: str, unmatched: list[str]) -> None:
        known = self._known(field, self._period)
        # Among numbered names, user12 is no more likely a slip for user1 than a user who ran nothing.
        series = set(map(_without_numbers, known)) if field in ("user", "account") else set()
        doubtful = [value for value in unmatched if value not in known and _without_numbers(value) not in series]
        if slips := {value: similar for value in doubtful[:_MOST_TRIED] if (similar := _similar(value, known))}:
            known = self._known(field, Period(self._period.since - REMEMBERED_SECONDS, self._period.since))
            for value in sorted(slips.keys() - known):
                raise Problem(f"no job has the {field} {value!r:.80}{_did_you_mean(slips[value])}")


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _similar(value: str, known: Collection[str]) -> list[str]:
    containing = sorted(name for name in known if value.strip().lower() in name.lower() and value.strip())
    return containing[:3] or difflib.get_close_matches(value, known, cutoff=0.8) or _joined(value, known)


def _joined(value: str, known: Collection[str]) -> list[str]:
    """A filter takes one name, so `a,b` was meant as two."""
    return [name for name in re.split(r"[,\s]+", value) if name and name in known][:3]


def _did_you_mean(names: list[str]) -> str:
    return f"; did you mean {' or '.join(map(repr, names))}?"
