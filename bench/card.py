"""The daemon beside nvitop-exporter on a real, otherwise idle card. It changes none of the card's settings."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench.node import measure, show
from bench.own_network import enter_own_network
from scripts.servers import REPOSITORY, free_address, running
from tests.gpu.checks import smi
from tests.support.daemon import Daemon

PEER = REPOSITORY / "build/gpu-peer"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="of each measurement; a multiple of 15")
    seconds = parser.parse_args().seconds
    if not PEER.exists():
        return "Run `make build/gpu build/gpu-peer` where pip works, and bring those folders along."
    enter_own_network("bench.card")
    print(f"{smi('name')}, driver {smi('driver_version')}", flush=True)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command = [sys.executable, REPOSITORY / "tests/gpu/workload.py"]
        workload = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(workload.kill)
        if not workload.stdout.readline():
            return "The workload did not start."
        daemon = Daemon(directory, ["serve", "--state-dir", directory], {})
        stack.callback(daemon.start().stop)
        host, port = free_address().split(":")
        url, command = f"http://{host}:{port}", [sys.executable, "-m", "nvitop_exporter", "--hostname=node", "-p", port]
        peer = stack.enter_context(
            running(command, directory / "peer.log", url, os.environ | {"PYTHONPATH": str(PEER)})
        )
        for name in ("a working job", "an idle job"):
            ours, theirs = measure([(daemon.process.pid, daemon.url, None), (peer.pid, url, None)], seconds)
            show(f"gpuledger, {name}", ours)
            show("nvitop-exporter, the same", theirs)
            workload.send_signal(signal.SIGSTOP)
    return None


if __name__ == "__main__":
    sys.exit(main())
