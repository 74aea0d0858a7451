"""`gpuledger hub serve`."""

import argparse
import logging
import os
import pwd
import re
import shutil
import socket
import sys
from contextlib import closing

from gpuledger.analysis.policy.rules import Terms
from gpuledger.common.errors import Problem, UsageError
from gpuledger.history import munge
from gpuledger.hub import tokens
from gpuledger.hub.background import Background
from gpuledger.hub.collector import Collector
from gpuledger.hub.database import Database
from gpuledger.hub.ingest.pages import collect_garbage_less_often
from gpuledger.hub.node_client import Credentials, NodeAccess
from gpuledger.hub.slurm.commands import Slurm
from gpuledger.hub.slurm.source import Source
from gpuledger.inputs.job_cells import GpuShares
from gpuledger.outputs import web
from gpuledger.portal import app, munge_check, proxy_socket, server
from gpuledger.portal.browser_routes import link_to
from gpuledger.portal.settings import PortalSettings, Proxy
from gpuledger.settings import site as site_file
from gpuledger.settings.policy import CANCEL, OFF, WARN
from gpuledger.settings.site import SiteSettings
from gpuledger.settings.tokens import read_token
from gpuledger.simulate.slurm import SimulatedSlurm

_NEEDS = {
    "--targets": ("targets", "--node-token-file", "node_token_file"),
    "--node.user": ("node_user", "--node.password-file", "node_password_file"),
    "--node.password-file": ("node_password_file", "--node.user", "node_user"),
    "--node.key-file": ("node_key_file", "--node.cert-file", "node_cert_file"),
    "--proxy.socket": ("proxy_socket", "--proxy.user-header", "proxy_user_header"),
    "--proxy.secret-file": ("proxy_secret_file", "--proxy.user-header", "proxy_user_header"),
}
_SHORTEST_SECRET, _HASTY_SECONDS = 20, 600

log = logging.getLogger(__name__)


def run_serve(options: argparse.Namespace) -> None:
    for flag, (name, needed_flag, needed) in _NEEDS.items():
        if getattr(options, name) and not getattr(options, needed):
            raise UsageError(f"{flag} needs {needed_flag}")
    site = site_file.load(options.site)
    access = NodeAccess(*(getattr(options, f"node_{name}") for name in NodeAccess._fields))
    credentials = Credentials(access, checks_loopback=site.policy.mode != OFF)
    if site.policy.mode in (WARN, CANCEL) and not site.addresses:
        log.warning("`addresses` in site.yml names nobody, so the policy can warn nobody, and cancels nothing")
    if site.policy.mode == CANCEL and (after := Terms().changed(site.policy.values).cancel_after) < _HASTY_SECONDS:
        log.warning("the policy cancels a job after only %g seconds: a time with no unit is in seconds", after)
    guard = server.guard_from(options.web_config) if options.web_config else None
    listener, has_tls = web.listen(*options.listen_address), bool(guard and guard.config().tls)
    settings = _settings(options, munge_check.own_names(site.hub_url, listener, has_tls))
    for_proxy = proxy_socket.listen(options.proxy_socket) if options.proxy_socket else None
    with closing(Database.open(options.state_dir, options.database)) as database:
        collector = Collector(database, site, options.targets, credentials, options.poll_interval)
        background = Background(database, site, options.state_dir, _scheduler(options, site), options.poll_interval)
        background.copy_closed_months()  # before anyone can ask for one that a restore has lost
        log.info("the hub serves on %s port %d, with its record in %s", *listener.getsockname()[:2], database.name)
        collect_garbage_less_often()
        if sys.stderr.isatty():  # and not in a log, which others may read
            _offer_link(database, listener, has_tls)
        server.serve(app.create(database, site, collector, background, guard, settings), listener, guard, for_proxy)


def _settings(options: argparse.Namespace, names: frozenset[str]) -> PortalSettings:
    proxy = None
    if header := options.proxy_user_header:
        if not re.fullmatch("[A-Za-z0-9-]+", header):
            raise UsageError(f"--proxy.user-header must be a header's name such as X-Remote-User, not {header!r:.80}")
        if not (options.proxy_socket or options.proxy_secret_file):
            raise UsageError(
                "--proxy.user-header needs --proxy.socket or --proxy.secret-file: anyone can send a header"
            )
        proxy = Proxy(header, _proxys_secret(options.proxy_secret_file) if options.proxy_secret_file else "")
    takes_munge = munge.is_installed("unmunge") and not options.no_munge
    limits = {name: value for name in ("requests_per_minute", "query_seconds") if (value := getattr(options, name))}
    return PortalSettings(proxy, bool(options.demo_slurm), names if takes_munge else frozenset(), **limits)


def _proxys_secret(path: str) -> str:
    if len(secret := read_token(path)) < _SHORTEST_SECRET:
        raise Problem(f"{path} must hold at least {_SHORTEST_SECRET} characters; try `openssl rand -hex 32`")
    return secret


def _offer_link(database: Database, listener: socket.socket, has_tls: bool) -> None:
    """Its owner can read the database anyway."""
    host, port = listener.getsockname()[:2]
    host = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    try:
        owner = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # as in a container
        owner = f"uid-{os.geteuid()}"
    path = link_to(tokens.issue(database, tokens.Caller(owner, is_admin=True), tokens.LINK))
    url = f"{'https' if has_tls else 'http'}://{host}:{port}{path}"
    log.info("this link signs a browser in as an admin, once and within ten minutes: %s", url)


def _scheduler(options: argparse.Namespace, site: SiteSettings) -> Source | None:
    if options.demo_slurm:
        return SimulatedSlurm.of_demo(options.demo_slurm)
    if options.no_slurm or not shutil.which("sacct"):
        return None
    return Slurm(GpuShares(site.shards_per_gpu, site.mps_per_gpu))
