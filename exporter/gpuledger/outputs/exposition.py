"""Prometheus's text format.

prometheus_client escapes and sorts every label of every sample in each scrape, which is most of
an exporter's scrape time. Here a series' name is built once and kept until it disappears.
"""

from collections.abc import Iterable, Mapping

from gpuledger.outputs.families import Family
from gpuledger.outputs.samples import Sample

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def series(name: str, labels: Iterable[tuple[str, str]]) -> str:
    pairs = ",".join(f'{label}="{value.translate(_ESCAPES)}"' for label, value in labels)
    return f"{name}{{{pairs}}}" if pairs else name


class Writer:
    def __init__(self, prefix: str, families: Mapping[str, Family]) -> None:
        self._prefix = prefix
        self._families = families
        self._series: dict[tuple[str, tuple[str, ...]], str] = {}

    def write(self, samples: Iterable[Sample]) -> str:
        known, seen = self._series, {}
        lines: dict[str, list[str]] = {name: [] for name in self._families}
        for name, values, value in samples:
            key = name, values
            text = seen[key] = known.get(key) or series(
                self._prefix + name, zip(self._families[name].labels, values, strict=True)
            )
            lines[name].append(f"{text} {value}\n")
        self._series = seen
        return "".join(self._header(name) + "".join(rows) for name, rows in lines.items() if rows)

    def _header(self, name: str) -> str:
        full_name, family = self._prefix + name, self._families[name]
        kind = family.kind or ("counter" if name.endswith("_total") else "gauge")
        return f"# HELP {full_name} {family.help}\n# TYPE {full_name} {kind}\n"
