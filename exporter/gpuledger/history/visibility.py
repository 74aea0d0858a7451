"""Whose jobs a history has, where it does not have everyone's."""

from typing import NamedTuple

from gpuledger.common.text import listed

SOMEONE_ELSE = "(other)"
"""The job ID and the user of a device that is held by a job which the caller may not see."""


class Visible(NamedTuple):
    """One user's jobs, and those of the accounts that they lead."""

    user: str
    accounts: tuple[str, ...] = ()

    def described(self) -> str:
        several = "s" if len(self.accounts) > 1 else ""
        led = f" and of the account{several} {listed(self.accounts)}" if self.accounts else ""
        return f"the jobs of {self.user}{led}"
