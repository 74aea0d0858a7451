"""Whom a MUNGE credential stands for."""

import json
import logging
import os
import pwd
import re
import socket
from collections.abc import Collection
from typing import NamedTuple

from fastapi import HTTPException, status

from gpuledger.common.errors import Problem
from gpuledger.common.text import listed
from gpuledger.history import munge

USED = "that MUNGE credential has been used"
_CREDENTIAL = r"MUNGE:[A-Za-z0-9+/=]{1,2000}:"
_NO_DAEMON = range(1, 8)
"""unmunge exits with the library's error. These are of its own running, and the others of the credential."""
_CLOCKS = "check the clocks of both machines"
_CAUSES = {
    15: f"that MUNGE credential has expired: {_CLOCKS}",
    16: f"that MUNGE credential is from the future: {_CLOCKS}",
    17: USED,
}

log = logging.getLogger(__name__)


class Credential(NamedTuple):
    user: str
    content: str
    """It tells credentials apart. Their text does not, since base64 can spell one in several ways."""


def own_names(hub_url: str, listener: socket.socket, has_tls: bool) -> frozenset[str]:
    """Only addresses that the hub holds. At any other, someone else could collect credentials and pass them on."""
    host, port = listener.getsockname()[:2]
    is_everywhere = host in ("0.0.0.0", "::")
    hosts = ["127.0.0.1", os.uname().nodename] if is_everywhere else [f"[{host}]" if ":" in host else host]
    urls = [f"{'https' if has_tls else 'http'}://{name}:{port}" for name in hosts]
    try:
        return frozenset(map(munge.name_of, filter(None, (hub_url, *urls))))
    except ValueError as error:
        raise Problem(f"hub_url in site.yml is no URL: {error}") from error


def refusal(detail: str) -> HTTPException:
    challenge = {"WWW-Authenticate": f"{munge.SCHEME} uid={os.geteuid()}"}
    return HTTPException(status.HTTP_401_UNAUTHORIZED, detail, challenge)


def decoded(text: str, names: Collection[str]) -> Credential:
    if not re.fullmatch(_CREDENTIAL, text):
        raise refusal("it wants a MUNGE credential")
    uid, payload = _unmunged(text)
    purpose, _, rest = payload.partition("\n")
    try:
        hub = str(json.loads(rest)["hub"]) if purpose == munge.PURPOSE else None
    except (ValueError, LookupError, TypeError, RecursionError):
        hub = None
    if hub is None:
        raise refusal("that MUNGE credential was not made for a hub")
    if hub not in names:
        raise refusal(f"this hub takes MUNGE only as {listed(sorted(names), 'or')}: see hub_url in its site.yml")
    try:
        return Credential(pwd.getpwuid(uid).pw_name, f"{uid}\n{payload}")
    except KeyError as error:
        raise refusal(f"the hub's machine has no user with the uid {uid}") from error


def _unmunged(text: str) -> tuple[int, str]:
    """unmunge also prints an expired or replayed credential, so its status has to be 0."""
    try:
        done = munge.run(["unmunge", "--keys=UID"], text)
        if done.returncode in _NO_DAEMON or done.returncode < 0:
            raise Problem(f"unmunge failed: {munge.complaint(done)}")
    except Problem as problem:
        log.warning("%s", problem)
        raise HTTPException(status.HTTP_503_SERVICE_UNAVAILABLE, "it cannot reach its munged") from problem
    if done.returncode:
        raise refusal(_CAUSES.get(done.returncode) or f"MUNGE refuses that credential: {munge.complaint(done)}")
    heading, _, payload = done.stdout.partition("\n\n")
    if not (uid := re.fullmatch(r"UID: .*\(([0-9]+)\)\n?", heading)):
        raise refusal("unmunge does not tell whose credential that is")
    return int(uid[1]), payload
