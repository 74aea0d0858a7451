"""An answer for a caller who is no admin says whose jobs it covers."""

from collections.abc import Callable, Collection, Iterable, Mapping
from re import fullmatch
from typing import Any

from gpuledger.common.errors import Problem
from gpuledger.history.base import History
from gpuledger.history.visibility import Visible
from gpuledger.settings.site import pattern

Document = dict[str, Any]


def sentence(visible: Visible) -> str:
    return f"The hub shows you only {visible.described()}."


def told_in(answer: Callable[[], Document], history: History) -> Document:
    """The answer with `visible`, which its notes then tell of too. So does a failure to find anything."""
    if not (visible := history.visible()):
        return answer()
    try:
        document = answer()
    except Problem as problem:
        if type(problem) is not Problem:
            raise
        raise Problem(f"{problem}{'' if str(problem)[-1] in '.?' else '.'} {sentence(visible)}") from problem
    notes = {"notes": [sentence(visible), *document["notes"]]} if "notes" in document else {}
    return document | notes | {"visible": as_plain(visible)}


def as_plain(visible: Visible) -> Document:
    return {"user": visible.user, "accounts": list(visible.accounts)}


def require_all(history: History, command: str) -> None:
    if visible := history.visible():
        raise Problem(f"`{command}` needs everyone's jobs, and {visible.user} is no admin of the hub")


def prices_for(prices: Iterable[Mapping[str, str]], accounts: Collection[str]) -> list[Mapping[str, str]]:
    """Without the lines that are for other accounts alone."""
    return [
        price
        for price in prices
        if "account" not in price or any(fullmatch(pattern((price["account"],)), name) for name in accounts)
    ]
