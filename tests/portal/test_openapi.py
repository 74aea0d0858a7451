"""schemathesis tries each route of /openapi.json, with requests that fit it and requests that do not."""

import subprocess
import sys
from pathlib import Path

from gpuledger.hub import tokens

# No schema can say which texts are times, or that one lies before another. Such a request gets a 400 or a 422.
CONFIG = """
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "400", "401", "403", "404", "409", "422"]

# These all take the same body as `totals`.
[[operations]]
include-path-regex = "history/(?!bill|totals)"
phases.coverage.enabled = false
"""


def test_schemathesis_finds_nothing(portal, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    # Between them, the two databases' runs take the admins' code and everyone else's.
    caller = tokens.Caller("leaderuser") if portal.database.is_sqlite else tokens.Caller("fuzzer", is_admin=True)
    options = (
        "--seed=17",
        "--max-examples=5",
        "--phases=examples,coverage,fuzzing",
        "--generation-database=none",
        "--no-color",
    )
    header = f"--header=Authorization: Bearer {tokens.issue(portal.database, caller)}"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{portal.hub.url}/openapi.json", header]
    done = subprocess.run([*command, "--checks=all", *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
