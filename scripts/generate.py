"""`make generate`: writes the committed files that are derived from code. A test fails if one is stale."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuledger.assets import bundle
from gpuledger.hub import metrics as hub_metrics
from gpuledger.outputs import families
from gpuledger.settings.site import SiteSettings

from dashboards.generator import dashboards
from scripts.servers import REPOSITORY

_SHORTHANDS = {"JOB": families.JOB, "USER": families.USER, "GPU": families.GPU}


def _table(listed: Mapping[str, families.Family | hub_metrics.Family]) -> Iterator[str]:
    yield "\n| Metric | Labels | Meaning |\n|---|---|---|"
    for name, family in listed.items():
        labels = ", ".join(f"`{label}`" for label in family.labels)
        for shorthand, group in _SHORTHANDS.items():
            labels = labels.replace(", ".join(f"`{label}`" for label in group), shorthand)
        yield f"| `{name}` | {labels} | {family.help} |"


def _metric_reference() -> str:
    lines = [
        "# Metrics\n",
        "Generated from `outputs/families.py` and `hub/metrics.py` in `exporter/gpuledger` by `make generate`.\n",
        f"Every name begins with `{families.PREFIX}`. Names that end in `_total` are counters, the rest gauges.",
        "A reading that the card does not support is an absent series, never a zero.\n",
        *(f"- {name} stands for the labels `{'`, `'.join(labels)}`." for name, labels in _SHORTHANDS.items()),
        *_table(families.FAMILIES),
        "\n## The hub\n",
        f"[The hub](hub.md) serves these, and each name begins with `{hub_metrics.PREFIX}`.",
        "Hubs that share a database each report all of its nodes.",
        *_table(hub_metrics.FAMILIES),
    ]
    return "\n".join(lines) + "\n"


def generated() -> dict[Path, str]:
    files = {"docs/metrics.md": _metric_reference(), **bundle.generated(SiteSettings()), **dashboards()}
    return {REPOSITORY / name: text for name, text in files.items()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
