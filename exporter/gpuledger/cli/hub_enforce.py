"""`gpuledger hub enforce`."""

import argparse
import logging
import shutil
import signal

from gpuledger.cli.hub_admin import opened
from gpuledger.common.errors import Problem
from gpuledger.hub.periodic import described
from gpuledger.hub.policy.enforcer import Enforcer
from gpuledger.hub.slurm.control import Control
from gpuledger.inputs.job_cells import GpuShares
from gpuledger.settings import site as site_file
from gpuledger.settings.policy import CANCEL

_REST_SECONDS, _REST_AFTER_A_FAILURE_SECONDS = 1, 10
_STOPS = {signal.SIGTERM, signal.SIGINT}

log = logging.getLogger(__name__)


def run_enforce(options: argparse.Namespace) -> None:
    """A stop waits for the action in hand, so that its result is recorded."""
    site = site_file.load(options.site)
    slurm = Control(GpuShares()) if shutil.which("scancel") and not options.no_slurm else None
    if site.policy.mode != CANCEL:
        log.warning("the policy's mode is `%s` in this site.yml, so nothing will be cancelled", site.policy.mode)
    elif not (slurm or site.policy.command):
        raise Problem("there is no way to end a job here: it needs scancel on PATH, or `command` in the policy")
    elif site.policy.command and not shutil.which(program := site.policy.command[0]):
        raise Problem(f"the policy's command {program} is not there, or this account may not run it")
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    with opened(options) as database:
        enforcer, last = Enforcer(database, site, options.state_dir, slurm, options.cluster), ""
        log.info("carrying out the policy of %s", database.name)
        while True:
            failure = None
            try:
                enforcer.round(lambda: bool(_STOPS & signal.sigpending()))
            except Problem as problem:
                failure = problem
            if (cause := described(failure)) != last:
                log.warning("%s", (last := cause) or "works again")
            if signal.sigtimedwait(_STOPS, _REST_AFTER_A_FAILURE_SECONDS if failure else _REST_SECONDS):
                return
