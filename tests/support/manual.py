"""Settings that the manual tells a site to copy."""

import re

from scripts.servers import REPOSITORY


def droppable_job_series():
    return re.search(r"regex: (gpuledger_job_.*)", (REPOSITORY / "docs/performance.md").read_text())[1]
