"""The policy on 10,000 simulated jobs, with outages and crashes."""

import argparse
import logging
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from gpuledger.hub.database import Database

from bench import targets
from tests.support.mail import smtp_server
from tests.support.policy import PolicedSite
from tests.support.policy_simulation import Simulation


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=18)
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # of every mail that an outage holds up
    with tempfile.TemporaryDirectory() as folder, smtp_server() as mailbox, closing(Database.open(folder)) as database:
        site = PolicedSite(database, Path(folder), mailbox)
        done = Simulation(site, options.seed, nodes=12, cap=130).run(options.jobs)
    for name, count in sorted(done.counts.items()):
        print(f"{name}: {count:,}")
    print(*done.faults[:20], sep="\n")
    targets.at_most("jobs cancelled wrongly", sum("was cancelled, but" in fault for fault in done.faults), 0)
    targets.at_most("jobs warned or cancelled over two polls late", sum("qualified" in f for f in done.faults), 0)
    return len(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
