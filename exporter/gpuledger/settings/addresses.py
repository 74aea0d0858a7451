"""The rules for mail addresses that the digest and Alertmanager share."""

from collections.abc import Iterable

NO_MAILBOX = r"root|user-[0-9a-f]{12}"
"""Root and pseudonyms look like logins, but are never put into the address for `*`."""


def distinct(addresses: Iterable[str]) -> list[str]:
    """Each in its first spelling, since mail servers ignore case."""
    first: dict[str, str] = {}
    for address in addresses:
        first.setdefault(address.lower(), address)
    return list(first.values())
