"""Where the portal lies, as a browser sees it."""

import re

from fastapi import Request

PREFIX = r"(/[\w~-][\w.~-]*){1,10}"


def prefix_of(request: Request) -> str:
    """Empty, or a path with no slash at its end. Every link begins with it."""
    return str(request.scope.get("root_path", ""))


def is_local(path: str) -> bool:
    """A redirect to it stays on this server. Browsers read `//` and `/\\` as the start of another's name."""
    return bool(re.fullmatch(r"/(?![/\\])[!-~]{0,2000}", path))
