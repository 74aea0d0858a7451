"""A cluster at a glance: a character for each GPU, which needs no colour to be read."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from gpuledger.analysis import status
from gpuledger.cli.printing import Row, plain
from gpuledger.common.text import counted, printable

_STYLES = {"stuck": "bold red", "idle": "bold yellow", "stray": "red", "free": "blue"}
_STYLES |= dict.fromkeys(("unknown", "unmeasured"), "magenta")
_CELLS = {state: (sign, _STYLES.get(state, "green")) for state, sign in status.SIGNS.items()}
_LONGEST_LABEL = 24


class GpuMap:
    def __init__(self, rows: Iterable[Row]) -> None:
        self._nodes: dict[str, list[str]] = defaultdict(list)
        for card in status.cards(rows):
            self._nodes[printable(card.node)].append(card.state)

    def size(self) -> str:
        return f"{counted(sum(map(len, self._nodes.values())), 'GPU')} on {counted(len(self._nodes), 'node')}"

    def legend(self, width: int) -> list[Text]:
        """With the number of cards in each state."""
        counts = Counter(state for states in self._nodes.values() for state in states)
        entries = [
            Text.assemble(cell, f" {counts[state]:,} {state}") for state, cell in _CELLS.items() if counts[state]
        ]
        return [Text("   ").join(line) for line in _packed(entries, width, 3)]

    def lines(self, width: int, height: int | None = None) -> list[Text]:
        """In the roomiest layout that fits."""
        names = list(self._nodes)
        prefix = os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071, since these are no paths
        lines = self._labelled(width, "")
        if height is None or 0 < len(lines) <= height:
            return lines or self._dense(width, " ")[0]
        if prefix and prefix not in names and len(short := self._labelled(width, prefix)) in range(1, height):
            return [plain(f"Nodes {prefix}*"), *short]
        for gap in (" ", ""):
            lines, counts = self._dense(width, gap)
            if len(lines) < height:
                return [Text("Each line begins at the node that it names."), *lines]
        shown = max(0, height - 1)
        return [*lines[:shown], Text(f"{sum(counts[shown:]):,} more GPUs: see --once --view map")]

    def _labelled(self, width: int, prefix: str) -> list[Text]:
        """Every node by its name, in columns; nothing if one is wider than the screen."""
        labels = {name: Text(shortened(name.removeprefix(prefix))) for name in self._nodes}
        label_width = max(label.cell_len for label in labels.values())
        entry_width = label_width + 1 + max(map(len, self._nodes.values()))
        entries = []
        for name, label in labels.items():
            label.align("left", label_width + 1)
            entries.append(label + _cells(self._nodes[name]))
            entries[-1].align("left", entry_width)
        return [Text("  ").join(line) for line in _packed(entries, width, 2)] if entry_width <= width else []

    def _dense(self, width: int, gap: str) -> tuple[list[Text], list[int]]:
        """Only each line's first node by its name; and the GPUs on each line."""
        label_width = max(Text(shortened(name)).cell_len for name in self._nodes) + 1
        room = max(1, width - label_width)
        pieces = [
            (name, _cells(states[start : start + room]))
            for name, states in self._nodes.items()
            for start in range(0, len(states), room)
        ]
        lines, counts, first = [], [], 0
        for line in _packed([cells for _, cells in pieces], room, len(gap)):
            label = Text(shortened(pieces[first][0]))
            label.align("left", label_width)
            lines.append(label + Text(gap).join(line))
            counts.append(sum(map(len, line)))
            first += len(line)
        return lines, counts


def _cells(states: Sequence[str]) -> Text:
    return Text.assemble(*(_CELLS[state] for state in states))


def shortened(name: str) -> str:
    """Names differ at their start or their end."""
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def _packed(entries: Iterable[Text], width: int, gap: int) -> Iterator[list[Text]]:
    line: list[Text] = []
    used = 0
    for entry in entries:
        if line and used + entry.cell_len > width:
            yield line
            line, used = [], 0
        line.append(entry)
        used += entry.cell_len + gap
    if line:
        yield line
