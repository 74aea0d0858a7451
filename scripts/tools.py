"""Finds the real servers: on PATH, or unpacked from Debian's packages into .tools, which needs no root."""

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

TOOLS = Path(__file__).parents[1] / ".tools"
ROOT = TOOLS / "root"
_PROGRAMS = {
    "prometheus": ("prometheus", "usr/bin/prometheus"),
    "promtool": ("prometheus", "usr/bin/promtool"),
    "prometheus-alertmanager": ("prometheus-alertmanager", "usr/bin/prometheus-alertmanager"),
    "amtool": ("prometheus-alertmanager", "usr/bin/amtool"),
    "victoria-metrics": ("victoria-metrics", "usr/bin/victoria-metrics"),
    "vmagent": ("victoria-metrics", "usr/bin/vmagent"),
    "vmalert": ("victoria-metrics", "usr/bin/vmalert"),
    "gmond": ("ganglia-monitor", "usr/sbin/gmond"),
    "gmetad": ("gmetad", "usr/sbin/gmetad"),
    "rrdtool": ("rrdtool", "usr/bin/rrdtool"),
    "docker-compose": ("docker-compose", "usr/bin/docker-compose"),
    "chromium": ("chromium", "usr/lib/chromium/chromium"),
}


def find(name: str) -> str:
    if found := shutil.which(name):
        return found
    wrapper = TOOLS / "bin" / name
    wrapper.parent.mkdir(parents=True, exist_ok=True)
    with open(TOOLS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not wrapper.exists():
            package, path = _PROGRAMS[name]
            if not (ROOT / path).exists():
                _unpack(name, package)
            _wrap(ROOT / path, wrapper)
    return str(wrapper)


def _unpack(name: str, package: str) -> None:
    advice = f"Install {name} (the package is usually called {package}), put it on PATH, and try again."
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        sys.exit(f"{name} is missing, and this is no Debian system. {advice}")
    print(f"Unpacking {package} into {TOOLS}", file=sys.stderr)
    try:
        with tempfile.TemporaryDirectory(dir=TOOLS) as downloads:
            if not (TOOLS / "lists").exists():
                (TOOLS / "lists/partial").mkdir(parents=True)
                _apt("update")
            plan = _apt("install", "--simulate", "--no-install-recommends", package)
            _apt("download", *{package, *re.findall(r"^Inst (\S+)", plan, re.M)}, directory=downloads)
            for archive in Path(downloads).glob("*.deb"):
                subprocess.run(["dpkg", "-x", archive, ROOT], check=True)
        _mend_links()
    except subprocess.CalledProcessError as error:
        shutil.rmtree(TOOLS / "lists")
        sys.exit(f"Cannot fetch {package}: {error.stderr or error}\n{advice}")


def _mend_links() -> None:
    """A link into a package that was not unpacked, since the system has it, must lead to the system's copy."""
    for link in [path for path in ROOT.rglob("*") if path.is_symlink() and not path.exists()]:
        target = Path(os.path.realpath(link))
        installed = "/" / target.relative_to(ROOT.resolve()) if target.is_relative_to(ROOT.resolve()) else target
        for candidate in (installed, ROOT / installed.relative_to("/")):
            if candidate.exists():
                link.unlink()
                link.symlink_to(candidate)
                break


def _apt(*arguments: str, directory: str | None = None) -> str:
    """With package lists of our own, since the system's may be absent and only root can update them."""
    settings = {"Dir::State::Lists": TOOLS / "lists", "Dir::Cache": TOOLS, "Debug::NoLocking": 1}
    options = [f"-o{key}={value}" for key, value in settings.items()]
    command = ["apt-get", "-q", *options, *arguments]
    return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout


def _relocate_templates(program: Path) -> str:
    """Debian's Alertmanager has its templates' folder built in. Our copy finds it on descriptor 9 instead."""
    folder = b"/usr/share/prometheus/alertmanager"
    program.write_bytes(program.read_bytes().replace(folder, b"/proc/self/fd/9".ljust(len(folder), b"/")))
    return f" 9<{shlex.quote(f'{ROOT}{folder.decode()}')}"


def _wrap(program: Path, wrapper: Path) -> None:
    triplet = sysconfig.get_config_var("MULTIARCH")
    folders = ("usr/lib", f"lib/{triplet}", f"usr/lib/{triplet}", f"usr/lib/{triplet}/pulseaudio")
    libraries = shlex.quote(os.pathsep.join(str(ROOT / folder) for folder in folders))
    pages = [f"--web.local-assets={ROOT}/usr/share/prometheus/web/"] if program.name == "prometheus" else []
    command = [str(program), *pages]
    if program.name == "docker-compose":  # written for Debian's own Python
        python = next(path for path in (ROOT / "usr/bin/python3", Path("/usr/bin/python3")) if path.exists())
        command = ["env", f"PYTHONPATH={ROOT}/usr/lib/python3/dist-packages", str(python), *command]
    redirection = _relocate_templates(program) if program.name == "prometheus-alertmanager" else ""
    wrapper.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {shlex.join(command)} "$@"{redirection}\n')
    wrapper.chmod(0o755)


if __name__ == "__main__":
    for program in _PROGRAMS:
        find(program)
