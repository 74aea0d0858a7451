"""`gpuledger hub serve`."""

import argparse
import logging
import shutil
from contextlib import closing

from gpuledger.common.errors import UsageError
from gpuledger.hub import maintenance
from gpuledger.hub.background import Background
from gpuledger.hub.collector import Collector
from gpuledger.hub.database import Database
from gpuledger.hub.ingest.pages import collect_garbage_less_often
from gpuledger.hub.node_client import Credentials, NodeAccess
from gpuledger.hub.slurm.commands import Slurm
from gpuledger.hub.slurm.source import Source
from gpuledger.inputs.job_cells import GpuShares
from gpuledger.outputs import web
from gpuledger.portal import app, server
from gpuledger.portal.settings import PortalSettings
from gpuledger.settings import site as site_file
from gpuledger.settings.site import SiteSettings
from gpuledger.simulate.slurm import SimulatedSlurm

_NEEDS = {
    "--targets": ("targets", "--node-token-file", "node_token_file"),
    "--node.user": ("node_user", "--node.password-file", "node_password_file"),
    "--node.password-file": ("node_password_file", "--node.user", "node_user"),
    "--node.key-file": ("node_key_file", "--node.cert-file", "node_cert_file"),
}

log = logging.getLogger(__name__)


def run_serve(options: argparse.Namespace) -> None:
    for flag, (name, needed_flag, needed) in _NEEDS.items():
        if getattr(options, name) and not getattr(options, needed):
            raise UsageError(f"{flag} needs {needed_flag}")
    site = site_file.load(options.site)
    credentials = Credentials(NodeAccess(*(getattr(options, f"node_{name}") for name in NodeAccess._fields)))
    guard = server.guard_from(options.web_config) if options.web_config else None
    listener = web.listen(*options.listen_address)
    with closing(Database.open(options.state_dir, options.database)) as database:
        collector = Collector(database, site, options.targets, credentials, options.poll_interval)
        interval = maintenance.interval(options.poll_interval)
        background = Background(database, site, options.state_dir, _scheduler(options, site), interval)
        background.copy_closed_months()  # before anyone can ask for one that a restore has lost
        log.info("the hub serves on %s port %d, with its record in %s", *listener.getsockname()[:2], database.name)
        collect_garbage_less_often()
        server.serve(
            app.create(database, site, collector, background, guard, PortalSettings(is_demo=bool(options.demo_slurm))),
            listener,
            guard,
        )


def _scheduler(options: argparse.Namespace, site: SiteSettings) -> Source | None:
    if options.demo_slurm:
        return SimulatedSlurm.of_demo(options.demo_slurm)
    if options.no_slurm or not shutil.which("sacct"):
        return None
    return Slurm(GpuShares(site.shards_per_gpu, site.mps_per_gpu))
