"""Selectors, and users' text as PromQL."""

import json
import re
from collections.abc import Iterable

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def quoted(text: str) -> str:
    """PromQL's strings have JSON's escapes."""
    return json.dumps(text, ensure_ascii=False)


def literal(text: str) -> str:
    """A regular expression, for Python and PromQL alike, that matches just this text."""
    return re.sub(r"([!-/:-@\[-^`{-~])", r"\\\1", text)


def select(name: str, *matchers: str) -> str:
    """Empty matchers are left out."""
    own = ", ".join(filter(None, matchers))
    return f"{name}{{{own}}}" if own else name


def series(name: str, labels: Iterable[tuple[str, str]]) -> str:
    """One series by its name and labels, as a selector or as promtool imports it."""
    pairs = ",".join(f'{label}="{value.translate(_ESCAPES)}"' for label, value in labels)
    return f"{name}{{{pairs}}}" if pairs else name
