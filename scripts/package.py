"""`make packages`: the wheel, and the node's and the hub's .deb and .rpm with their dependencies inside, into dist/."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from gpuledger import __version__

from scripts.servers import REPOSITORY

HUB_PYTHONS = ("3.11", "3.12", "3.13", "3.14")
"""Some of the hub's libraries exist only in compiled form, so it has a package for each."""
_SOURCES = ("exporter", "alerts", "dashboards", "deploy", "packaging")
_PYTHONS = {"deb": "python3", "rpm": "python3.11"}
_LAUNCHER = """#!/usr/bin/{python} -IBS
import os
import sys

hub = "/usr/lib/gpuledger-hub/python%d.%d" % sys.version_info[:2]
is_for_hub = sys.argv[1:2] == ["hub"] and os.path.exists(hub + "/gpuledger/__init__.py")
sys.path.append(hub if is_for_hub else "/usr/lib/gpuledger")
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


def _install(requirement: str, python: str, target: Path) -> None:
    # RHEL 8 has glibc 2.28.
    platforms = [f"--platform={tag}_{os.uname().machine}" for tag in ("manylinux2014", "manylinux_2_28")]
    options = [f"--python-version={python}", "--only-binary=:all:", "--no-compile", "--no-warn-conflicts"]
    _python("pip", "install", "-q", *platforms, *options, "--target", target, requirement)
    shutil.rmtree(target / "bin")
    for origin in target.glob("*.dist-info/direct_url.json"):
        origin.unlink()


def _nfpm(stage: Path, output: Path, description: str, packager: str, **variables: str) -> None:
    # nfpm keeps the files' modes, which follow the umask of whoever cloned and builds.
    subprocess.run(["chmod", "-R", "a+rX,go-w", stage], check=True)
    environment = os.environ | variables | {"ARCH": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]}
    command = [str(Path(sys.executable).with_name("nfpm")), "package", "-f", f"source/packaging/{description}"]
    subprocess.run([*command, "-p", packager, "-t", output], cwd=stage, env=environment, check=True)


def _node_packages(stage: Path, output: Path, built: Path, versions: tuple[str, ...]) -> None:
    # On another Python than 3.11, the compiled parts fall back on plain ones.
    _install(str(built), "3.11", stage / "lib")
    installed: list[str | Path] = ["-s", stage / "lib", "-p", "/usr/lib/gpuledger"]
    _python("compileall", "-q", "--invalidation-mode=checked-hash", *installed, stage / "lib")
    for packager, python in _PYTHONS.items():
        (stage / f"gpuledger-{packager}").write_text(_LAUNCHER.format(python=python))
    for version in versions:
        for packager in _PYTHONS:
            _nfpm(stage, output, "nfpm.yml", packager, VERSION=version)


def _hub_packages(stage: Path, output: Path, built: Path, python: str) -> None:
    _install(f"{built}[hub]", python, stage / f"hub-{python}/python{python}")
    variables = {"VERSION": __version__, "PYTHON": python, "NEXT_PYTHON": f"3.{int(python.removeprefix('3.')) + 1}"}
    for packager, program in _PYTHONS.items():
        if program in ("python3", f"python{python}"):
            _nfpm(stage, output, "nfpm-hub.yml", packager, **variables)


def packages(
    stage: Path, output: Path, versions: tuple[str, ...] = (__version__,), hub_pythons: Iterable[str] = HUB_PYTHONS
) -> None:
    built = wheel(stage, output)
    _node_packages(stage, output, built, versions)
    for python in hub_pythons:
        _hub_packages(stage, output, built, python)


if __name__ == "__main__":
    shutil.rmtree(REPOSITORY / "build/package", ignore_errors=True)
    packages(REPOSITORY / "build/package", REPOSITORY / "dist")
