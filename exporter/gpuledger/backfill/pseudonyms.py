"""Refuses names that the nodes would not have published. In Prometheus, anyone could read them."""

from gpuledger.common.errors import Problem
from gpuledger.common.promql import select
from gpuledger.history.base import History
from gpuledger.history.client import Client
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period
from gpuledger.outputs.name_mask import has_pseudonym

_AROUND_SECONDS = 7 * DAY


def check(books: History, client: Client, matchers: str, period: Period) -> None:
    around = Period(period.since - _AROUND_SECONDS, period.until + _AROUND_SECONDS)
    selector = select("gpuledger_user_first_seen_timestamp_seconds", matchers)
    users, accounts = (client.label_values(label, selector, *around) for label in ("user", "account"))
    own = books.names("user", period)
    if any(map(has_pseudonym, users)) and not all(map(has_pseudonym, own - users)):
        raise Problem(f"{client.name} has pseudonyms, and the books real names: give --pseudonyms with the nodes' key")
    if any(map(has_pseudonym, own)) and users and users.isdisjoint(own | books.names("user", around)):
        raise Problem(f"{client.name} knows none of these pseudonyms: give --pseudonyms only with the nodes' own key")
    new = books.names("account", period) - accounts - {"", "other"}
    if any(map(_is_masked, accounts)) and not all(map(_is_masked, new)):
        raise Problem(f"{client.name} has pseudonyms for the accounts too: give --mask-accounts-and-pods")
    if accounts and not any(map(_is_masked, accounts)) and any(map(_is_masked, new)):
        raise Problem(f"{client.name} has the accounts' real names: turn mask_accounts_and_pods off")


def _is_masked(account: str) -> bool:
    return account.startswith("account-") and has_pseudonym(account)
