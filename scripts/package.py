"""`make packages`: the wheel, and a .deb and an .rpm with the Python dependencies inside, into dist/."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from gpuledger import __version__

from scripts.servers import REPOSITORY

_SOURCES = ("exporter", "alerts", "dashboards", "deploy", "packaging")
_PYTHONS = {"deb": "python3", "rpm": "python3.11"}
_LAUNCHER = """#!/usr/bin/{python} -IBS
import sys

sys.path.append("/usr/lib/gpuledger")
from gpuledger.cli.main import main

sys.exit(main())
"""


def _python(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True)


def wheel(stage: Path, output: Path) -> Path:
    """Built from a copy, since setuptools leaves files in the tree and reuses them."""
    for folder in _SOURCES:
        leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(REPOSITORY / folder, stage / "source" / folder, symlinks=True, ignore=leftovers)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / file, stage / "source")
    _python("pip", "wheel", "-q", "--no-deps", "-w", output, stage / "source")
    return output / f"gpuledger-{__version__}-py3-none-any.whl"


def packages(stage: Path, output: Path, versions: tuple[str, ...] = (__version__,)) -> None:
    machine = os.uname().machine
    # RHEL 8 has glibc 2.28. On another Python than 3.11, the compiled parts fall back on plain ones.
    platforms = [f"--platform={tag}_{machine}" for tag in ("manylinux2014", "manylinux_2_28")]
    options: list[str | Path] = [
        "--python-version=3.11",
        "--only-binary=:all:",
        "--no-compile",
        "--target",
        stage / "lib",
    ]
    _python("pip", "install", "-q", *platforms, *options, wheel(stage, output))
    shutil.rmtree(stage / "lib/bin")
    for origin in stage.glob("lib/*.dist-info/direct_url.json"):
        origin.unlink()
    installed: list[str | Path] = ["-s", stage / "lib", "-p", "/usr/lib/gpuledger"]
    _python("compileall", "-q", "--invalidation-mode=checked-hash", *installed, stage / "lib")
    for packager, python in _PYTHONS.items():
        (stage / f"gpuledger-{packager}").write_text(_LAUNCHER.format(python=python))
    for version in versions:
        environment = os.environ | {"VERSION": version, "ARCH": {"x86_64": "amd64", "aarch64": "arm64"}[machine]}
        for packager in _PYTHONS:
            command = [str(Path(sys.executable).with_name("nfpm")), "package", "-f", "source/packaging/nfpm.yml"]
            subprocess.run([*command, "-p", packager, "-t", output], cwd=stage, env=environment, check=True)


if __name__ == "__main__":
    shutil.rmtree(REPOSITORY / "build/package", ignore_errors=True)
    packages(REPOSITORY / "build/package", REPOSITORY / "dist")
