"""MUNGE credentials for a hub: what they say, and how a command gets one."""

import json
import os
import re
import secrets
import shutil
import subprocess
from urllib.parse import urlsplit

from gpuledger.common.errors import Problem
from gpuledger.common.text import printable

PURPOSE = "gpuledger hub sign-in"
"""The payload begins with it. Slurm refuses a credential whose payload is not the hash of the message it comes with."""
SCHEME = "Munge"
LIFE_SECONDS, PATIENCE_SECONDS = 120, 30


def is_installed(program: str = "munge") -> bool:
    return shutil.which(program) is not None


def name_of(url: str) -> str:
    """What a credential calls the hub at that URL. Every machine has loopback, so such a name says whose."""
    parts = urlsplit(url)
    host, scheme = parts.hostname or "", parts.scheme
    is_local = bool(re.fullmatch(r"localhost|127(\.\d+){3}|::1", host))
    address = f"{f'[{host}]' if ':' in host else host}:{parts.port or (443 if scheme == 'https' else 80)}"
    return f"{scheme}://{address}{parts.path.rstrip('/')}{f' on {os.uname().nodename}' * is_local}"


def credential(url: str, uid: int) -> str:
    """Only that uid can decode it. It names the URL that was dialled, so no other server can pass it on to a hub."""
    payload = f"{PURPOSE}\n{json.dumps({'hub': name_of(url), 'nonce': secrets.token_hex(16)})}"
    done = run(["munge", f"--restrict-uid={uid}", f"--ttl={LIFE_SECONDS}"], payload)
    if done.returncode:
        raise Problem(f"munge failed: {complaint(done)}")
    return done.stdout.strip()


def run(command: list[str], given: str) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            command, input=given, capture_output=True, encoding="utf-8", errors="replace", timeout=PATIENCE_SECONDS
        )
    except OSError as error:
        raise Problem(f"cannot run {command[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise Problem(f"{command[0]} gave no answer in {PATIENCE_SECONDS} s") from error


def complaint(done: "subprocess.CompletedProcess[str]") -> str:
    said = done.stderr.strip().rpartition("\n")[2].rpartition("Error: ")[2]
    return printable(said)[:200] or f"status {done.returncode}"
