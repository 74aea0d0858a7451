"""Runs the tests of this folder in the emulated guest, on cgroup v1 and v2 at once. Arguments go to pytest."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuledger import __version__

from scripts import package
from tests.fake_nvml.driver import build

REPOSITORY = Path(__file__).parents[2]
MODULES = ["prometheus_client", "pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"]
IN_THE_GUEST = """
tar -C /opt -xf payload.tar && cd /opt/payload &&
PYTHONPATH=modules python3 -m pytest --no-header --tb=short --import-mode=importlib \
    --confcutdir=tests/slurm tests/slurm "$@"
"""


def pack(share):
    payload = share / "payload"
    for folder in ("tests", "deploy"):
        shutil.copytree(REPOSITORY / folder, payload / folder)
    build(payload / "lib")
    package.packages(share / "stage", payload / "dist", versions=(__version__, "99.0.0"))
    for other in [*payload.glob("dist/*.rpm"), *payload.glob("dist/*.whl")]:
        other.unlink()
    for name in MODULES:
        origin = Path(importlib.util.find_spec(name).origin)
        if origin.name == "__init__.py":
            shutil.copytree(origin.parent, payload / "modules" / name)
        else:
            shutil.copy(origin, payload / "modules")
    subprocess.run([sys.executable, "-m", "compileall", "-q", payload / "modules"], check=True)
    subprocess.run(["tar", "--owner=0", "--mode=a+rX", "-cf", "payload.tar", "payload"], cwd=share, check=True)


def main():
    with tempfile.TemporaryDirectory() as share:
        pack(Path(share))
        runs = {}
        for version in ("v1", "v2"):
            command = [REPOSITORY / "tests/slurm/vm/run", "--cgroup", version, share, "bash", "-c", IN_THE_GUEST, "-"]
            with open(f"{share}/{version}.log", "w") as log:
                runs[version] = subprocess.Popen([*command, *sys.argv[1:]], stdout=log, stderr=subprocess.STDOUT)
        print("Testing in two guests, which takes some minutes.", flush=True)
        for version, run in runs.items():
            run.wait()
            print(f"cgroup {version}:", Path(f"{share}/{version}.log").read_text(), sep="\n", flush=True)
    return any(run.returncode for run in runs.values())


sys.exit(main())
