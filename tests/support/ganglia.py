"""The real gmond and gmetad, on loopback."""

import getpass
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from xml.etree import ElementTree

from scripts import tools
from tests.support.waiting import free_port, until


@contextmanager
def _running(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


class Gmond:
    def __init__(self, directory, receive="bind = 127.0.0.1"):
        self.directory, self.port = directory, free_port()
        self.address = f"127.0.0.1:{self.port}"
        (directory / "gmond.conf").write_text(
            'globals { daemonize = no\n setuid = no\n mute = yes }\ncluster { name = "lab" }\n'
            f"udp_recv_channel {{ {receive}\n port = {self.port} }}\n"
            f"tcp_accept_channel {{ bind = 127.0.0.1\n port = {self.port} }}\n"
        )

    def running(self):
        return _running(tools.find("gmond"), "-f", "-c", self.directory / "gmond.conf")

    def gmetad(self):
        (self.directory / "rrds").mkdir()
        self.gmetad_port = free_port()
        (self.directory / "gmetad.conf").write_text(
            f'data_source "lab" 2 {self.address}\nrrd_rootdir "{self.directory}/rrds"\n'
            f'setuid_username "{getpass.getuser()}"\nsetuid off\nxml_port {free_port()}\n'
            f"interactive_port {self.gmetad_port}\n"
        )
        return _running(tools.find("gmetad"), "-d", "1", "-c", self.directory / "gmetad.conf")

    def metrics(self):
        """Each one's attributes, by its name. Broken XML is an error."""
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port), 30) as connection:
            tree = ElementTree.parse(connection.makefile("rb"))
            return {metric.get("NAME"): metric.attrib for metric in tree.iter("METRIC")}
        return {}

    def when(self, name, value):
        """All metrics, once the round that brought this value has arrived whole."""
        until(lambda: self.metrics().get(name, {}).get("VAL") == value)

        def settled():
            before = self.metrics()
            time.sleep(1)
            after = self.metrics()
            return all(before.get(key, {}).get("VAL") == metric["VAL"] for key, metric in after.items()) and after

        return until(settled)

    def last_stored(self, host, name):
        for path in self.directory.glob(f"rrds/lab/{host}/{name}.rrd"):
            lines = subprocess.run([tools.find("rrdtool"), "lastupdate", path], capture_output=True, text=True).stdout
            with suppress(ValueError, IndexError):
                return float(lines.splitlines()[-1].split()[1])
        return None
