"""The layout of a letter. Whatever a name holds, it stays within its own paragraph or list item."""

import re
import textwrap
from collections.abc import Iterable

_WIDTH = 76
_GLUE = "\0"


def paragraph(text: str, first_indent: str = "", indent: str = "") -> str:
    """It never breaks a line before "From ", which mailboxes would turn into ">From "."""
    text = re.sub(" (?=From )", _GLUE, "".join(c if c.isprintable() else "?" for c in text))
    wrapper = textwrap.TextWrapper(_WIDTH, first_indent, indent, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(text).replace(_GLUE, " ")


def bullets(items: Iterable[str]) -> str:
    return "\n".join(paragraph(item, "- ", "  ") for item in items)


def joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"
