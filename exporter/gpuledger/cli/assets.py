"""`gpuledger assets`."""

import argparse
import logging
from pathlib import Path

from gpuledger.assets import bundle
from gpuledger.cli import arguments, printing
from gpuledger.settings import site as site_settings

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="what an earlier run wrote there is replaced")
    arguments.add_site(parser)


def run(options: argparse.Namespace) -> None:
    files = bundle.everything(site_settings.load(options.site))
    if (options.directory / "alerts/site.yml").exists():
        del files["alerts/site.yml"]  # it is there to be edited
    for name, text in files.items():
        printing.write_file(options.directory / name, text)
        if text.startswith("#!"):
            (options.directory / name).chmod(0o755)
    log.info("wrote %d files to %s", len(files), options.directory)
