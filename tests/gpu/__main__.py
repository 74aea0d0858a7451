"""`make test-gpu`: finds a Python that has the daemon's packages, with no network, and runs the checks in it."""

import os
import re
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
PACKAGES = {"nvidia-ml-py": "pynvml", "prometheus-client": "prometheus_client", "psutil": "psutil"}
# GPU machines often have an nvidia-ml-py that is too old for the daemon.
PROBE = """
import importlib.metadata, re, sys
package, module, oldest = sys.argv[1:]
__import__(module)
version = importlib.metadata.version(package)
found, needed = ([int(number) for number in re.findall("[0-9]+", text)] for text in (version, oldest))
sys.exit(f"{package} is {version}, older than {oldest}" if found < needed else 0)
"""


def lack(python, environment):
    """Why that Python will not do, or None."""
    project = (REPOSITORY / "pyproject.toml").read_text()
    for package, module in PACKAGES.items():
        oldest = re.search(rf'"{package}>=([\d.]+)', project)
        command = [python, "-c", PROBE, package, module, oldest[1] if oldest else "0"]
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
        except OSError as error:
            return error.strerror
        if done.returncode:
            return done.stderr.strip().rpartition("\n")[2] or f"cannot import {module}"
    return None


def main():
    reasons = []
    for name, python, folders in (
        (sys.executable, sys.executable, []),
        (".venv", REPOSITORY / ".venv/bin/python", []),
        ("build/gpu", sys.executable, [REPOSITORY / "build/gpu"]),
    ):
        path = [REPOSITORY, REPOSITORY / "exporter", *folders, *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
        if not (reason := lack(python, environment)):
            print(f"packages from {name}", flush=True)
            os.execve(python, [python, "-m", "tests.gpu.checks", *sys.argv[1:]], environment)
        reasons.append(f"  {name}: {reason}")
    advice = "Run `make build/gpu` where pip works, and bring that folder along."
    return "\n".join([f"make test-gpu needs {', '.join(PACKAGES)}.", *reasons, advice])


sys.exit(main())
