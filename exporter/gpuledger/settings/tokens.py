"""Files that hold one secret."""

import re

from gpuledger.common.errors import Problem
from gpuledger.settings.yaml_file import read_bytes


def read_token(path: str) -> str:
    """It goes into an HTTP header."""
    token = read_bytes(path).decode("utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[!-~]{1,1024}", token):
        raise Problem(f"{path} must hold one token of ASCII characters with no space; try `openssl rand -hex 32`")
    return token
