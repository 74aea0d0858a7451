"""The nodes to pull from, in the format of Prometheus's file_sd."""

import ipaddress
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from gpuledger.common.errors import Problem
from gpuledger.common.text import label
from gpuledger.feed.records import PATH

MAX_FILE_BYTES = 32 << 20
_DEFAULT_PORT = 19400
_ADDRESS = re.compile(r"(?P<host>[A-Za-z0-9_][A-Za-z0-9._-]{0,252}|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]{1,5}))?")
_EXAMPLE = '- {targets: ["gpu1:19400"], labels: {cluster: main}}'


class Target(NamedTuple):
    address: str
    """HOST:PORT, and the folder of its /metrics if that has one. A node's history belongs to this and its cluster."""
    cluster: str = ""
    scheme: str = ""

    def url(self, scheme: str) -> str:
        return f"{scheme}://{self.address}{PATH}"

    @property
    def is_loopback(self) -> bool:
        host = self.address.partition("/")[0].rpartition(":")[0].strip("[]")
        with suppress(ValueError):
            return ipaddress.ip_address(host).is_loopback
        return host == "localhost"


def read(path: str, may_be_empty: bool = True) -> set[Target]:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        if not (content or may_be_empty):
            raise ValueError("it is empty, as when it is being written; for no targets, write []")
        # Every value stays text. JSON is YAML, except that it may be indented with tabs.
        groups = yaml.load(content.decode("utf-8-sig").replace("\t", " "), yaml.BaseLoader) or []
        if not isinstance(groups, list):
            raise ValueError(f"expected a list of groups such as {_EXAMPLE}")
        return set({target[:2]: target for group in groups for target in _targets(group)}.values())
    except OSError as error:
        raise Problem(f"cannot read {path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Problem(f"{path}{line}: {label(error.problem or '')}") from error
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise Problem(f"{path}: {label(' '.join(str(error).split())[:90])}") from error


def _targets(group: Any) -> Iterator[Target]:
    if not (isinstance(group, dict) and group.keys() <= {"targets", "labels"}):
        raise ValueError(f"expected groups such as {_EXAMPLE}")
    addresses, labels = group.get("targets") or [], group.get("labels") or {}
    if not isinstance(addresses, list):
        raise ValueError("targets must be a list of HOST:PORT")
    if not (isinstance(labels, dict) and all(isinstance(value, str) for value in labels.values())):
        raise ValueError("labels must be lines of `name: value`")
    scheme, folder = labels.get("__scheme__", "").lower(), posixpath.dirname(labels.get("__metrics_path__", ""))
    if scheme not in ("", "http", "https") or not re.fullmatch(r"(/[\w.~-]*)*", folder, re.ASCII):
        raise ValueError("__scheme__ must be http or https, and __metrics_path__ a path")
    for address in addresses:
        found = _ADDRESS.fullmatch(str(address).strip())
        if not found or not 0 < (port := int(found["port"] or _DEFAULT_PORT)) < 65536:
            raise ValueError(f"a target must be HOST:PORT, not {address!r:.50}")
        yield Target(f"{found['host'].lower()}:{port}{folder.rstrip('/')}", label(labels.get("cluster", "")), scheme)
