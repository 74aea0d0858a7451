"""A network namespace with loopback alone, since nvitop-exporter looks up a route when it starts."""

import fcntl
import os
import socket
import struct
import sys

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def enter_own_network(module):
    """Starts that module again inside one, unless it runs there already."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or not os.environ.get("IN_OWN_NETWORK"):
        if os.environ.get("IN_OWN_NETWORK"):
            sys.exit("A new network namespace has other interfaces than loopback here.")
        command = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), sys.executable, "-m", module]
        os.execvpe("unshare", [*command, *sys.argv[1:]], os.environ | {"IN_OWN_NETWORK": "1"})
    with socket.socket() as handle:  # GPU machines often lack `ip`
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
