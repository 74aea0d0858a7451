"""Where to send: the send channels of a gmond.conf."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.settings.yaml_file import read_bytes

_TOKEN = re.compile(r"""/\*.*?\*/|(?:#|//)[^\n]*|("[^"]*"|'[^']*'|[{}()=]|[^\s{}()=,#"']+)""", re.S)
_MAX_INCLUDE_DEPTH = 10


class SendChannel(NamedTuple):
    host: str
    port: int = 8649
    ttl: int = 1
    interface: str = ""
    source: str = ""
    """The address or name to send from."""
    spoof: str = ""
    """`address:name`, where gmond overrides the node's own."""


def from_gmond_conf(path: str) -> list[SendChannel]:
    sections = list(_sections(path, _MAX_INCLUDE_DEPTH))
    overall = {key: value for name, section in sections if name == "globals" for key, value in section.items()}
    alias = overall.get("override_hostname", "")
    spoof = alias and f"{overall.get('override_ip', alias)}:{alias}"
    channels = [_channel(path, section, spoof) for name, section in sections if name == "udp_send_channel"]
    if not channels:
        raise Problem(f"{path} has no udp_send_channel")
    return channels


def _channel(path: str, section: dict[str, str], spoof: str) -> SendChannel:
    host = section.get("mcast_join") or section.get("host", "")
    if not re.fullmatch(r"[\w.:-]{1,253}", host, re.ASCII):
        raise Problem(f"{path}: a udp_send_channel needs a host or mcast_join, and has {host!r:.80}")
    numbers = []
    for name, default, highest in (("port", "8649", 65535), ("ttl", "1", 255)):
        text = section.get(name, default)
        if not re.fullmatch("[0-9]{1,5}", text) or int(text) > highest:
            raise Problem(f"{path}: {name} must be a number up to {highest}, not {text!r:.80}")
        numbers.append(int(text))
    own_name = os.uname().nodename if section.get("bind_hostname", "").lower() in ("yes", "true", "on") else ""
    return SendChannel(host, numbers[0], numbers[1], section.get("mcast_if", ""), section.get("bind", own_name), spoof)


def _sections(path: str, depth: int) -> Iterator[tuple[str, dict[str, str]]]:
    """The top-level ones, each with its own settings."""
    if not depth:
        raise Problem(f"{path}: includes are nested more than {_MAX_INCLUDE_DEPTH} deep")
    tokens = [token for token in _TOKEN.findall(read_bytes(path).decode("utf-8-sig", "replace")) if token]
    opened: list[tuple[str, dict[str, str]]] = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token == "{":
            opened.append((before.lower(), {}))
        elif token == "}" and opened:
            section = opened.pop()
            if not opened:
                yield section
        elif token == "=" and len(opened) == 1:
            opened[0][1][before.lower()] = after.strip("\"'")
        elif token == "(" and before.lower() == "include" and not opened:
            for included in sorted(glob.glob(os.path.join(os.path.dirname(path), after.strip("\"'")))):
                yield from _sections(included, depth - 1)
    if opened:
        raise Problem(f"{path}: the section {opened[0][0]!r:.80} is never closed")
