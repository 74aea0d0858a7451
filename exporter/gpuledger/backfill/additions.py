"""The samples to be added. They wait in a temporary database, since a month of a large site's would fill the memory."""

import sqlite3
from collections.abc import Iterator, Mapping

from gpuledger.backfill.trends import LABEL
from gpuledger.common import promql
from gpuledger.history.client import Series
from gpuledger.inputs.times import Period

Samples = Mapping[tuple[str, Series, int], float]
"""By name, labels and time. That is in whole seconds, which promtool reads exactly."""


def labelled(**labels: str) -> Series:
    return frozenset(pair for pair in labels.items() if pair[1])


class Additions:
    def __init__(self, run: int) -> None:
        self.run = run
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE samples (name, at, series, value, PRIMARY KEY (name, at, series)) WITHOUT ROWID")
        self._names: dict[str, int] = {}
        self._numbers: dict[tuple[Series, bool], int] = {}
        self._series: list[tuple[Series, bool]] = []

    def close(self) -> None:
        self._db.close()

    def _number(self, series: tuple[Series, bool]) -> int:
        if series not in self._numbers:
            self._numbers[series] = len(self._series)
            self._series.append(series)
        return self._numbers[series]

    def add(self, samples: Samples, is_marked: bool = True) -> None:
        """Samples that are not marked with the run's label go into the rules' own series."""
        self._db.executemany(
            "INSERT INTO samples VALUES (?, ?, ?, ?) ON CONFLICT (name, at, series)"
            " DO UPDATE SET value = value + excluded.value",
            (
                (self._names.setdefault(name, len(self._names)), at, self._number((series, is_marked)), value)
                for (name, series, at), value in samples.items()
            ),
        )

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM samples").fetchone()[0])

    def sums(self, name: str, period: Period) -> dict[Series, float]:
        """After the period's start, and up to its end."""
        query = "SELECT series, total(value) FROM samples WHERE name = ? AND at > ? AND at <= ? GROUP BY series"
        rows = self._db.execute(query, (self._names.get(name), *period))
        return {self._series[number][0]: total for number, total in rows if self._series[number][1]}

    def times(self, name: str) -> list[int]:
        query = "SELECT DISTINCT at FROM samples WHERE name = ? ORDER BY at"
        return [at for (at,) in self._db.execute(query, (self._names.get(name),))]

    def lines(self) -> Iterator[tuple[int, str]]:
        """In OpenMetrics, with their times and in the order of those."""
        names, mark = list(self._names), [(LABEL, str(self.run))]
        labels = [promql.series("", sorted([*series, *mark * is_marked])) for series, is_marked in self._series]
        for name, at, number, value in self._db.execute("SELECT * FROM samples ORDER BY at"):
            yield at, f"{names[name]}{labels[number]} {value!r} {at}\n"
