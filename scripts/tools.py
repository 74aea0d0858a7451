"""Finds the real servers: on PATH, or unpacked from Debian's packages into .tools, which needs no root.

With PROMETHEUS_SUITE set, as to forky, Prometheus and Alertmanager are always those of that Debian suite.
"""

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
    "initdb": ("postgresql-15", "usr/lib/postgresql/15/bin/initdb"),
    "postgres": ("postgresql-15", "usr/lib/postgresql/15/bin/postgres"),
    "pg_dump": ("postgresql-client-15", "usr/lib/postgresql/15/bin/pg_dump"),
    "pg_restore": ("postgresql-client-15", "usr/lib/postgresql/15/bin/pg_restore"),
    "apache2": ("apache2-bin", "usr/sbin/apache2"),
    "postconf": ("postfix", "usr/sbin/postconf"),
}
_FROM_A_SUITE = ("prometheus", "promtool", "prometheus-alertmanager", "amtool")


def find(name: str) -> str:
    suite = os.environ.get("PROMETHEUS_SUITE", "") if name in _FROM_A_SUITE else ""
    if not suite and (found := shutil.which(name)):
        return found
    wrapper = TOOLS / suite / "bin" / name
    wrapper.parent.mkdir(parents=True, exist_ok=True)
    with open(TOOLS / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not wrapper.exists():
            package, path = _PROGRAMS[name]
            root = TOOLS / suite / "root"
            if not (root / path).exists():
                if suite:
                    _unpack_suite(suite)
                else:
                    _unpack(name, package)
            _wrap(root, root / path, wrapper)
    return str(wrapper)


def _unpack(name: str, package: str) -> None:
    advice = f"Install {name} (the package is usually called {package}), put it on PATH, and try again."
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        sys.exit(f"{name} is missing, and this is no Debian system. {advice}")
    print(f"Unpacking {package} into {TOOLS}", file=sys.stderr)
    try:
        with tempfile.TemporaryDirectory(dir=TOOLS) as downloads:
            _update_once()
            plan = _apt("install", "--simulate", "--no-install-recommends", package)
            _apt("download", *{package, *re.findall(r"^Inst (\S+)", plan, re.M)}, directory=downloads)
            for archive in Path(downloads).glob("*.deb"):
                subprocess.run(["dpkg", "-x", archive, ROOT], check=True)
        _mend_links()
    except subprocess.CalledProcessError as error:
        shutil.rmtree(TOOLS / "lists", ignore_errors=True)
        sys.exit(f"Cannot fetch {package}: {error.stderr or error}\n{advice}")


def _unpack_suite(suite: str) -> None:
    """From the mirror that serves this system. Go programs need no library but their suite's libc."""
    home = TOOLS / suite
    print(f"Unpacking {suite}'s Prometheus and Alertmanager into {home}", file=sys.stderr)
    (home / "lists/partial").mkdir(parents=True, exist_ok=True)
    try:
        _update_once()
        targets = _apt("indextargets", "--format", "$(CODENAME) $(REPO_URI)", "Origin: Debian", "Label: Debian")
        mirrors = {mirror for codename, mirror in map(str.split, targets.splitlines()) if "-" not in codename}
        (home / "sources.list").write_text("".join(f"deb {mirror} {suite} main\n" for mirror in mirrors))
        own = [f"-oDir::Etc::SourceList={home}/sources.list", "-oDir::Etc::SourceParts=-"]
        own += ["-oDir::State::Status=/dev/null"]
        _apt(*own, "update", home=home)
        with tempfile.TemporaryDirectory(dir=home) as downloads:
            packages = ("prometheus", "promtool", "prometheus-alertmanager", "libc6")
            _apt(*own, "download", *packages, directory=downloads, home=home)
            for archive in Path(downloads).glob("*.deb"):
                subprocess.run(["dpkg", "-x", archive, home / "root"], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Cannot fetch Prometheus from {suite}, which takes Debian: {getattr(error, 'stderr', '') or error}")


def _update_once() -> None:
    if not (TOOLS / "lists").exists():
        (TOOLS / "lists/partial").mkdir(parents=True)
        try:
            _apt("update")
        except (OSError, subprocess.CalledProcessError):
            shutil.rmtree(TOOLS / "lists")
            raise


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


def _apt(*arguments: str, directory: str | None = None, home: Path = TOOLS) -> str:
    """With package lists of our own, since the system's may be absent and only root can update them."""
    settings = {"Dir::State::Lists": home / "lists", "Dir::Cache": home, "Debug::NoLocking": 1}
    options = [f"-o{key}={value}" for key, value in settings.items()]
    command = ["apt-get", "-q", *options, *arguments]
    return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout


def _relocate_templates(root: Path, program: Path) -> str:
    """Debian's Alertmanager has its templates' folder built in. Our copy finds it on descriptor 9 instead."""
    folder = b"/usr/share/prometheus/alertmanager"
    program.write_bytes(program.read_bytes().replace(folder, b"/proc/self/fd/9".ljust(len(folder), b"/")))
    return f" 9<{shlex.quote(f'{root}{folder.decode()}')}"


def library_path(root: Path) -> str:
    triplet = sysconfig.get_config_var("MULTIARCH")
    folders = ("usr/lib", f"lib/{triplet}", f"usr/lib/{triplet}", f"usr/lib/{triplet}/pulseaudio", "usr/lib/postfix")
    return os.pathsep.join(str(root / folder) for folder in folders)


def _wrap(root: Path, program: Path, wrapper: Path) -> None:
    triplet = sysconfig.get_config_var("MULTIARCH")
    libraries = shlex.quote(library_path(root))
    pages = [f"--web.local-assets={root}/usr/share/prometheus/web/"] if program.name == "prometheus" else []
    # Another suite's libc works only with its own loader.
    loader = [] if root == ROOT else [str(next(root.glob(f"usr/lib/{triplet}/ld-linux*")))]
    command = [*loader, str(program), *pages]
    if program.name == "docker-compose":  # written for Debian's own Python
        python = next(path for path in (ROOT / "usr/bin/python3", Path("/usr/bin/python3")) if path.exists())
        command = ["env", f"PYTHONPATH={ROOT}/usr/lib/python3/dist-packages", str(python), *command]
    redirection = _relocate_templates(root, program) if program.name == "prometheus-alertmanager" else ""
    wrapper.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {shlex.join(command)} "$@"{redirection}\n')
    wrapper.chmod(0o755)


if __name__ == "__main__":
    for program in _PROGRAMS:
        find(program)
