"""A real PostgreSQL on loopback, for the tests and the benchmarks."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
import psycopg

from scripts import servers, tools

# It refuses to run as root, so root starts it as another user of a namespace of its own.
_NOT_AS_ROOT = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []


class PostgreSQL:
    def __init__(self, directory: Path, *settings: str) -> None:
        self._data, self._log = directory / "data", directory / "postgresql.log"
        self._settings, self._numbers = settings, count()
        self.address = servers.free_address()
        self.process: subprocess.Popen[bytes] | None = None
        options = ["--no-sync", "--auth=trust", "--username=gpuledger", "--encoding=UTF8", "--locale=C.UTF-8"]
        subprocess.run([*_NOT_AS_ROOT, tools.find("initdb"), *options, self._data], check=True, capture_output=True)

    def url(self, name: str) -> str:
        return f"postgresql://gpuledger@{self.address}/{name}"

    def start(self) -> "PostgreSQL":
        host, port = self.address.split(":")
        settings = (f"--{setting}" for setting in ("unix_socket_directories=", *self._settings))
        command = [*_NOT_AS_ROOT, tools.find("postgres"), "-D", str(self._data), "-h", host, "-p", port, *settings]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(command, stderr=log)
        while self.process.poll() is None:
            with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
                return self
            time.sleep(0.05)
        raise SystemExit(f"PostgreSQL did not start:\n{self._log.read_text()[-2000:]}")

    def new_database(self) -> str:
        name = f"hub{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}".encode())
        return self.url(name)

    def kill(self) -> None:
        """All its processes at once, as in a crash."""
        assert self.process
        self.process.send_signal(signal.SIGSTOP)
        children = psutil.Process(self.process.pid).children()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.kill()
        self.process.wait()
        psutil.wait_procs(children, timeout=5)

    def close(self) -> None:
        if self.process:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
