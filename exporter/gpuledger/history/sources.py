"""Chooses the source of history."""

import os
from collections.abc import Sequence

from gpuledger.common.errors import UsageError
from gpuledger.history import munge
from gpuledger.history.base import History, Progress
from gpuledger.history.ledgers import Ledgers
from gpuledger.history.masking import MaskedHistory
from gpuledger.ledger import state_dir
from gpuledger.settings.pseudonyms import Pseudonyms
from gpuledger.settings.site import SiteSettings


def without_others_token(site: SiteSettings) -> SiteSettings:
    """One site.yml serves all, and its token may be root's alone. Anyone else then signs in by MUNGE."""
    is_out_of_reach = site.hub_token_file and not os.access(site.hub_token_file, os.R_OK)
    return site._replace(hub_token_file="") if is_out_of_reach and munge.is_installed() else site


def open_history(
    site: SiteSettings,
    prometheus: str | None,
    state_dirs: Sequence[str],
    cluster: str | None,
    pseudonym_key_file: str | None,
    progress: Progress,
    hub: str | None = None,
) -> History:
    """With neither a URL nor a directory, it is the site's hub, or else its Prometheus, or else this node's ledger."""
    found: History
    if url := hub or (not (prometheus or state_dirs) and site.hub_url):
        from gpuledger.history.hub import Hub

        found = Hub(url, site, cluster)
    elif url := prometheus or (not state_dirs and site.prometheus_url):
        from gpuledger.history.client import Client
        from gpuledger.history.prometheus import Prometheus

        found = Prometheus(Client(url, site), cluster, progress)
    elif cluster is not None:
        raise UsageError("--cluster needs --hub or --prometheus")
    else:
        found = Ledgers(state_dirs or [state_dir.default()])
    if pseudonym_key_file:
        return MaskedHistory(found, Pseudonyms(pseudonym_key_file, site.mask_accounts_and_pods))
    return found
