"""`make run`: the exporter and a Prometheus on loopback, until Ctrl-C."""

import signal
import sys
from contextlib import ExitStack, suppress

from gpuledger.devices import nvml

from scripts import servers

RUN = servers.REPOSITORY / ".run"


def driver_problem() -> str:
    try:
        nvml.start()
    except nvml.DriverError as error:
        return nvml.describe(error)
    nvml.api.nvmlShutdown()
    return ""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    RUN.mkdir(exist_ok=True)
    address = servers.free_address(19400)
    if problem := driver_problem():
        print(f"{problem}.\nRunning `gpuledger demo` instead: all readings are SIMULATED.", flush=True)
    arguments = ["demo"] if problem else ["serve", "--state-dir", str(RUN / "state")]
    command = [sys.executable, "-m", "gpuledger", *arguments, "--web.listen-address", address]
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        exporter = stack.enter_context(servers.running(command, RUN / "gpuledger.log", f"http://{address}/-/ready"))
        prometheus = stack.enter_context(servers.prometheus(RUN / arguments[0], servers.scraping(address, "5s"), 9090))
        print(f"Status page  http://{address}/\nPrometheus   {prometheus.url}/\nCtrl-C stops them.", flush=True)
        sys.exit(exporter.wait())


if __name__ == "__main__":
    main()
