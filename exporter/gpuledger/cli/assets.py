"""`gpuledger assets`."""

import argparse
import logging
from pathlib import Path

from gpuledger.assets import bundle, writing
from gpuledger.cli import arguments
from gpuledger.settings import site as site_settings

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", type=Path, metavar="DIR", help="what an earlier run wrote there is replaced, but no edit is lost"
    )
    parser.add_argument("--force", action="store_true", help="replace edited files in deploy/ too, and keep a copy")
    arguments.add_site(parser)


def run(options: argparse.Namespace) -> None:
    files = bundle.everything(site_settings.load(options.site))
    for notice in writing.write(options.directory, files, getattr(options, "force", False)):
        log.warning("%s", notice)
    log.info("wrote %d files to %s", len(files), options.directory)
