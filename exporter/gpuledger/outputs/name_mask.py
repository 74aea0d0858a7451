"""What each name is published as. It depends on the name alone, never on whose job has it, so no name is split.

No two names come out the same either: one that already looks like a pseudonym is replaced too.
"""

import re
from collections.abc import Callable

from gpuledger.settings.pseudonyms import Pseudonyms

_PSEUDONYM = re.compile(r"(user|account|partition|app|pod|container)-[0-9a-f]{12}")
_NUMBERED = re.compile(r"(pid-|slot)?\d[^/]*|f[1-9A-Za-z]+|(docker-|podman-)?[0-9a-f-]{12,}|")
"""The job IDs that nobody chooses: schedulers' numbers, Flux's IDs, processes, and containers' and pods' hashes."""
_NOBODYS_ACCOUNTS = ("", "other")


def has_pseudonym(name: str) -> bool:
    return _PSEUDONYM.search(name) is not None


def is_chosen(jobid: str) -> bool:
    """Whether it is a pod's or a container's name. An ID of a form that is not known counts as one."""
    return not _NUMBERED.fullmatch(jobid)


class NameMask:
    def __init__(self, names: Pseudonyms, has_login: Callable[[str], bool]) -> None:
        self._names, self._has_login = names, has_login

    def user(self, name: str) -> str:
        return self._names.of(name)

    def account(self, name: str) -> str:
        if name in _NOBODYS_ACCOUNTS:
            return name
        if self._names.masks_accounts_and_pods:
            return self._names.of_kind("account", name)
        return self._names.of(name) if self._is_telling(name) else name

    def partition(self, name: str) -> str:
        return self._names.of_kind("partition", name) if self._is_telling(name) else name

    def app(self, name: str) -> str:
        return self._names.of_kind("app", name) if self._is_telling(name) else name

    def jobid(self, name: str) -> str:
        """A pod's namespace reads the same here as in its account."""
        if not is_chosen(name):
            return name
        namespace, slash, own = name.rpartition("/")
        if self._names.masks_accounts_and_pods or self._is_telling(own):
            own = self._names.of_kind("pod" if slash else "container", name)
        return self.account(namespace) + slash + own

    def _is_telling(self, name: str) -> bool:
        return has_pseudonym(name) or self._has_login(name)
