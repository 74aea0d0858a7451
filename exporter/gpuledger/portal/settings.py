"""How one hub lets callers in, and how much it gives each."""

from typing import NamedTuple


class Proxy(NamedTuple):
    """A reverse proxy that has signed the user in."""

    header: str
    secret: str = ""
    """Without one, it is believed only over the Unix socket."""


class PortalSettings(NamedTuple):
    proxy: Proxy | None = None
    is_demo: bool = False
    munge_names: frozenset[str] = frozenset()
    """What a MUNGE credential may call this hub. With none, it takes no such credentials."""
    requests_per_minute: int = 1200
    query_seconds: float = 30
