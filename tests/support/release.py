"""Release 0.1.0, from the repository's own history."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.servers import REPOSITORY

COMMIT = "cb8daf2"
ABSENT = f"This checkout's history lacks release 0.1.0 ({COMMIT}). In a shallow clone, run `git fetch --unshallow`."


def is_in_history():
    probe = f"git cat-file -e '{COMMIT}^{{commit}}'"
    return subprocess.run(probe, shell=True, cwd=REPOSITORY, capture_output=True).returncode == 0


def old_source(directory):
    """Unpacks the release there, and returns the variable that puts its code ahead of today's."""
    if not is_in_history():
        sys.exit(ABSENT)
    archive = subprocess.run(["git", "archive", COMMIT], cwd=REPOSITORY, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    return {"PYTHONPATH": str(Path(directory, "exporter"))}


def old_package(directory):
    """Builds the release's .deb and .rpm into the directory, with its own packaging. Returns the .deb's path."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as source:
        environment = os.environ | old_source(source)
        subprocess.run([sys.executable, "-m", "scripts.package"], cwd=source, env=environment, check=True)
        [deb], [rpm] = (Path(source).glob(f"dist/gpuledger?0.1.0*.{kind}") for kind in ("deb", "rpm"))
        shutil.copy(rpm, directory)
        return Path(shutil.copy(deb, directory))
