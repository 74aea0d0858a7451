"""The hub's package in the guest, and the lines of docs/hub-install.md."""

import json
import re
import sys
import textwrap
from pathlib import Path

from tests.slurm.guest import DEPLOY, PATIENCE, PAUSE, sh, until
from tests.support.daemon import Exporter, get

_BLOCKS = re.findall(r"(?m)(?:^    .*\n)+", (DEPLOY.parent / "docs/hub-install.md").read_text())
OTHER_PACKAGES = {
    re.search(r"py(3\.\d+)", path.name)[1]: path for path in DEPLOY.parent.glob("dist/gpuledger-hub_*.deb")
}
PACKAGE = OTHER_PACKAGES.pop(f"3.{sys.version_info.minor}")


def documented(words):
    (block,) = (block for block in _BLOCKS if words in block)
    return textwrap.dedent(block).strip()


def follow(words):
    return sh(f"set -eo pipefail\n{documented(words)}")


def ask(path):
    """Through the API, since a command takes seconds to start here."""
    token = Path("/etc/gpuledger/admin-token").read_text().strip()
    return json.loads(sh(f"curl -s -H 'Authorization: Bearer {token}' 'http://127.0.0.1:19401/api/v1/{path}'"))


class Hub(Exporter):
    patience, pause = PATIENCE, PAUSE

    def wait_until_ready(self):
        until(lambda: get(f"{self.url}/-/ready")[0] == 200)

    def wait_until_fresh(self):
        self.wait_until_ready()
        self.when(lambda scrape: scrape.value("hub_polls_total", result="stored") >= 2)
        self.when(lambda scrape: scrape.value("hub_nodes", cluster="testbed", state="fresh") == 1)
