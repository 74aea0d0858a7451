"""Runs the benchmarks that are named, or all. docs/performance.md has their results."""

import subprocess
import sys

NAMES = (
    "node",
    "commands",
    "advise",
    "advise_scale",
    "stuck",
    "ranks",
    "hub",
    "hub_pair",
    "portal",
    "policy",
    "cluster",
    "trends",
    "backfill",
    "soak",
)

failed = []
for name in sys.argv[1:] or NAMES:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"bench.{name}"]).returncode:
        failed.append(name)
sys.exit(f"missed a target, or failed: {', '.join(failed)}" if failed else 0)
