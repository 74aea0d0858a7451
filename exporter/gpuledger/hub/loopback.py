"""Who is at the other end of a connection on loopback. There the kernel can tell what a certificate tells elsewhere."""

import os
import pwd
import socket
import sys

_ESTABLISHED = "01"
_DYNAMIC_UIDS = range(61184, 65520)
"""systemd gives the daemon one of these."""

Address = tuple[str, int]


def is_served_by_a_daemon(client: Address, server: Address) -> bool:
    """By root, by the daemon's account or by the hub's own, and so by no user who has taken a free port."""
    if (uid := _owner(client, server)) is None:
        return False
    try:
        return uid in (0, os.geteuid()) or pwd.getpwuid(uid).pw_name == "gpuledger"
    except KeyError:
        return uid in _DYNAMIC_UIDS


def _owner(client: Address, server: Address) -> int | None:
    # A server that listens on IPv6 knows an IPv4 client by a mapped address.
    for table, family, prefix in (("tcp", socket.AF_INET, ""), ("tcp6", socket.AF_INET6, "::ffff:")):
        try:
            ends = [_written(family, host if ":" in host else prefix + host, port) for host, port in (server, client)]
            with open(f"/proc/self/net/{table}") as file:
                rows = [line.split() for line in file if f"{ends[0]} {ends[1]} {_ESTABLISHED}" in line]
        except OSError:
            continue
        if rows and int(rows[0][9]):  # one with no inode has been closed, and is shown as root's
            return int(rows[0][7])
    return None


def _written(family: int, host: str, port: int) -> str:
    packed = socket.inet_pton(family, host)
    words = (int.from_bytes(packed[start : start + 4], sys.byteorder) for start in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
