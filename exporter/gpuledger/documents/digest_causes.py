"""The part of a user's letter that says why their costliest jobs lost GPU time."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Any

from gpuledger.analysis import job_search
from gpuledger.common.errors import Problem
from gpuledger.common.text import label
from gpuledger.documents.diagnosis_sentences import headline
from gpuledger.documents.plain_text import paragraph
from gpuledger.history.base import History
from gpuledger.history.records import UsageRecord
from gpuledger.history.totals import jobs_of, name_of
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings

_MOST_JOBS, _MOST_CAUSES = 3, 2


class DigestCauses:
    def __init__(self, history: History, site: SiteSettings, clock: Clock, week: Period, name_clusters: bool) -> None:
        self._history, self._site, self._clock, self._week = history, site, clock, week
        self._name_clusters = name_clusters

    def paragraphs(self, uses: Iterable[UsageRecord]) -> list[str]:
        """Of one user's jobs. The same advice is given once."""
        jobs = heapq.nlargest(_MOST_JOBS, (parts for parts in jobs_of(uses) if parts[0].jobid), key=_lost)
        given: set[str] = set()
        items = ["\n".join(lines) for parts in jobs if _lost(parts) and (lines := list(self._lines(parts, given)))]
        return ["The likeliest causes, in the jobs that lost the most:", *items] if items else []

    def _lines(self, parts: list[UsageRecord], given: set[str]) -> Iterator[str]:
        where = f" on {label(parts[0].cluster)}" if parts[0].cluster and self._name_clusters else ""
        name = f"Job {label(name_of(parts))}{where}"
        try:
            causes = self._diagnosis(parts)
        except Problem:  # the letter is worth sending without it
            yield paragraph(f"{name}: its details could not be read.", "- ", "  ")
            return
        for number, cause in enumerate(causes[:_MOST_CAUSES]):
            text = f"{headline(cause)} {cause['evidence']}"
            yield paragraph(f"Also: {text}", "  ", "  ") if number else paragraph(f"{name}: {text}", "- ", "  ")
            if cause["advice"] not in given:
                given.add(cause["advice"])
                yield paragraph(f"Try: {cause['advice']}", "  ", "  ")

    def _diagnosis(self, parts: list[UsageRecord]) -> list[dict[str, Any]]:
        first = parts[0]
        found = job_search.summaries(self._history, name_of(parts), first.user, self._week, self._site, self._clock)
        return next(
            (job["diagnosis"] for job in found if (job["jobid"], job["cluster"]) == (first.jobid, first.cluster)), []
        )


def _lost(parts: list[UsageRecord]) -> float:
    return sum(use.idle + use.stuck for use in parts)
