"""Text from users and drivers, made fit for a label."""

import re
from collections.abc import Sequence

MAX_LABEL_LENGTH = 96
_MOST_LISTED = 5
_FORMULA = r"[=+@\t\r]|-(?![0-9]+\.[0-9]+\Z)"


def printable(text: str) -> str:
    """With `?` for control characters and undecodable bytes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def csv_cell(value: object) -> object:
    """A spreadsheet would run some texts as formulas. A negative amount stays a number."""
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else value


def label(text: str) -> str:
    """Printable, and cut to length."""
    return printable(text[:MAX_LABEL_LENGTH])


def identifier(text: str) -> str:
    """A label that tells things apart. Where `label` would lose something, it ends in a digest of the whole text."""
    if (shown := label(text)) == text:
        return text
    import hashlib  # which loads OpenSSL, and is seldom needed

    ending = "~" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
    return shown[: MAX_LABEL_LENGTH - len(ending)] + ending


def listed(names: Sequence[str], conjunction: str = "and") -> str:
    """As in "a, b and c". Of a long list, the first few and a count."""
    if len(names) > _MOST_LISTED + 1:
        names = [*names[:_MOST_LISTED], f"{len(names) - _MOST_LISTED:,} more"]
    return f" {conjunction} ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
