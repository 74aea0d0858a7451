"""`gpuledger login`."""

import argparse
import sys

from gpuledger.cli import sources
from gpuledger.common.errors import UsageError
from gpuledger.common.text import printable
from gpuledger.history.hub_session import LINKS_PATH, HubSession
from gpuledger.history.sources import without_others_token
from gpuledger.settings import site as site_file


def configure(parser: argparse.ArgumentParser) -> None:
    sources.add_hub(parser, with_cluster=False)


def run(options: argparse.Namespace) -> None:
    site = without_others_token(site_file.load(options.site))
    if not (url := options.hub or site.hub_url):
        raise UsageError("give --hub, or set hub_url in site.yml")
    given = {name: value for name, value in vars(options).items() if name.startswith("hub_") and value}
    hub = HubSession(url, site.for_hub(url)._replace(**given))
    path = hub.field(hub.post(LINKS_PATH, None), "path")
    if sys.stdout.isatty():
        print("Open this link within ten minutes. It works once, and whoever opens it is signed in as you.")
    print(printable(f"{hub.name}{path}"))
