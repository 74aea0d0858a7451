"""Sends to one channel on a thread of its own, so that a dead receiver or a slow name server disturbs nothing."""

import logging
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable

from gpuledger.outputs.ganglia import packets
from gpuledger.outputs.ganglia.channels import SendChannel
from gpuledger.outputs.ganglia.metrics import metrics
from gpuledger.outputs.snapshot import Snapshot

ROUND_SECONDS = 10
_FIRST_ROUND_SECONDS = 2
"""Until the books have an interval to show."""
_FULL_EVERY = 2
"""Rounds. A restarted gmond shows nothing until it has the metadata again."""
_BURST, _PAUSE_SECONDS = 20, 0.005
"""gmond's receive buffer holds a few hundred packets."""

log = logging.getLogger(__name__)


def start(channel: SendChannel, latest: Callable[[], Snapshot]) -> None:
    threading.Thread(target=_keep_sending, args=(channel, latest), name="ganglia", daemon=True).start()


def _keep_sending(channel: SendChannel, latest: Callable[[], Snapshot]) -> None:
    described: set[str] = set()
    trouble, rounds = "", 0
    time.sleep(_FIRST_ROUND_SECONDS)
    while True:
        snapshot, datagrams = latest(), []
        host = channel.spoof or snapshot.node
        if rounds % _FULL_EVERY == 0:
            described = set()
        for metric in metrics(snapshot):
            if metric.name not in described:
                datagrams += [packets.metadata(metric, host), packets.value(metric, host)]
                described.add(metric.name)
            elif metric.changes:
                datagrams.append(packets.value(metric, host))
        try:
            _send(channel, datagrams)
            trouble = ""
        except (OSError, UnicodeError) as error:
            if str(error) != trouble:
                log.warning("cannot send to Ganglia at %s port %d: %s", channel.host, channel.port, error)
            trouble = str(error)
        rounds += 1
        time.sleep(ROUND_SECONDS)


def _send(channel: SendChannel, datagrams: Iterable[bytes]) -> None:
    # gmond listens on IPv4 alone unless told otherwise.
    family, kind, _, _, address = min(socket.getaddrinfo(channel.host, channel.port, type=socket.SOCK_DGRAM))
    with socket.socket(family, kind) as sender:
        interface = socket.if_nametoindex(channel.interface) if channel.interface else 0
        if family == socket.AF_INET:
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, channel.ttl)
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, struct.pack("8xi", interface))
        else:
            sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, channel.ttl)
            sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_IF, interface)
        sender.bind((channel.source, 0))
        for count, datagram in enumerate(datagrams, 1):
            sender.sendto(datagram, address)
            if count % _BURST == 0:
                time.sleep(_PAUSE_SECONDS)
