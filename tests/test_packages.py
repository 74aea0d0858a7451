"""The packages are installed, and the container is built, in guests: see tests/slurm."""

import os
import shutil
import subprocess
import sys

import kubernetes_validate
import yaml
from dockerfile_parse import DockerfileParser
from gpuledger.assets import bundle, writing
from gpuledger.settings.site import SiteSettings

from scripts import package
from scripts.servers import REPOSITORY
from tests.support.daemon import gpuledger


def installed_assets(directory, requirement):
    """Outside the checkout, in an environment that has nothing else."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", directory / "venv/bin/python"]
    subprocess.run([*pip, "install", "-q", "--no-compile", requirement], check=True)
    subprocess.run([directory / "venv/bin/gpuledger", "assets", "out"], cwd=directory, check=True)
    (directory / "out" / writing.RECORD).unlink()
    return {str(p.relative_to(directory / "out")): p.read_text() for p in directory.glob("out/**/*") if p.is_file()}


def test_the_wheel_holds_every_asset(tmp_path):
    wheel = package.wheel(tmp_path / "stage", tmp_path)
    assert installed_assets(tmp_path, wheel) == bundle.everything(SiteSettings())


def test_a_strict_umask_does_not_reach_the_package(tmp_path):
    before = os.umask(0o077)
    try:
        package.packages(tmp_path / "stage", tmp_path, hub_pythons=())
    finally:
        os.umask(before)
    listing = subprocess.check_output(["dpkg-deb", "--contents", *tmp_path.glob("*.deb")], text=True)
    assert {line.split()[0] for line in listing.splitlines()} == {"drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--"}


def test_pip_installs_from_git_what_the_containerfile_copies(tmp_path):
    parser = DockerfileParser(fileobj=(REPOSITORY / "deploy/container/Containerfile").open("rb"))
    assert {step["instruction"] for step in parser.structure} <= {
        *("COMMENT", "FROM", "COPY", "RUN", "ENV", "EXPOSE", "ENTRYPOINT", "CMD")
    }
    source = tmp_path / "source"
    source.mkdir()
    for name in (n for step in parser.structure if step["instruction"] == "COPY" for n in step["value"].split()[:-1]):
        subprocess.run(["cp", "-a", REPOSITORY / name, source], check=True)
    shutil.copy(REPOSITORY / ".gitignore", source)
    commit = "git init -q && git add -A && git -c user.name=test -c user.email=test@example.org commit -qm test"
    subprocess.run(commit, shell=True, cwd=source, check=True)
    assert installed_assets(tmp_path, f"git+file://{source}") == bundle.everything(SiteSettings())


def test_the_daemonset_fits_the_schema_and_its_flags_exist():
    manifest = yaml.safe_load((REPOSITORY / "deploy/kubernetes/daemonset.yml").read_text())
    kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)
    command, *flags = manifest["spec"]["template"]["spec"]["containers"][0]["args"]
    usage = gpuledger(command, "--help").stdout
    assert all(flag.partition("=")[0] in usage for flag in flags)
