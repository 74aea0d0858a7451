"""`munge` and `unmunge` for machines that may run no munged. tests/slurm/test_sign_in.py has the real ones.

Like the munged of two machines, they do not know which credentials the other has seen.
"""

import base64
import json
import os
import sys
from pathlib import Path


def install(directory):
    """Returns the environment in which they are found."""
    directory.mkdir()
    for name in ("munge", "unmunge"):
        (directory / name).write_text(f'#!/bin/sh\nexec {sys.executable} -IS {Path(__file__)} {name} "$@"\n')
        (directory / name).chmod(0o755)
    return os.environ | {"PATH": f"{directory}:{os.environ['PATH']}"}


def credential(payload, uid=None, status=0):
    """`status` is what unmunge will exit with."""
    content = json.dumps([os.geteuid() if uid is None else uid, payload, status])
    return f"MUNGE:{base64.b64encode(content.encode()).decode()}:"


if __name__ == "__main__":
    if sys.argv[1] == "munge":
        assert f"--restrict-uid={os.geteuid()}" in sys.argv
        print(credential(sys.stdin.read()))
    else:
        uid, payload, status = json.loads(base64.b64decode(sys.stdin.read().split(":")[1]))
        print(f"UID:              someone ({uid})\n\n{payload}", end="")
        sys.exit(status)
