"""Runs the real command as a process of its own."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress

import psutil

from tests.support.scrape import Growth, Scrape
from tests.support.waiting import free_port, until

COMMAND = [sys.executable, "-m", "gpuledger"]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def gpuledger(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


def answer(*arguments, **options):
    """What a command that succeeds prints as JSON."""
    done = gpuledger(*arguments, "--format", "json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(*arguments, status=1, **options):
    """The one line of a command that fails."""
    done = gpuledger(*arguments, **options)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (status, "", 1), done.stderr
    return done.stderr


def get(url):
    """The status, or None if nobody listens, and the body."""
    try:
        with _DIRECT.open(url, timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


def children(pid):
    """By name."""
    found = {}
    for child in psutil.Process(int(pid)).children():
        with suppress(psutil.NoSuchProcess):
            found[child.name()] = child.pid
    return found


class Exporter:
    patience, pause = 60, 0.05

    def __init__(self, port):
        self.address = f"127.0.0.1:{port}"
        self.url = f"http://{self.address}"

    def scrape(self):
        status, body = get(f"{self.url}/metrics")
        assert status == 200
        return Scrape(body)

    def when(self, condition, seconds=None):
        """The first scrape of which the condition holds."""
        seen = []

        def holds():
            seen[:] = [self.scrape()]
            return condition(seen[0])

        try:
            until(holds, seconds or self.patience, self.pause)
        except AssertionError as error:
            error.args = (*error.args, [line for s in seen for line in s.text.splitlines() if "_info{" in line])
            raise
        return seen[0]

    def watch(self, seconds=1.0, settle=0.5):
        """Lets the last change settle, and then measures. Both are in booked time."""
        scrapes = [self.when(lambda scrape: scrape.select("gpu_info"))]
        for length in (settle, seconds):
            scrapes.append(self.when(lambda scrape, length=length: Growth(scrapes[-1], scrape).seconds >= length))
        return Growth(*scrapes[1:])


class Daemon(Exporter):
    def __init__(self, directory, arguments, environment):
        super().__init__(free_port())
        self.arguments = [*map(str, arguments), "--web.listen-address", self.address]
        self.environment = os.environ | environment
        self._log = directory / f"log-{self.address}"
        self.process = None

    @property
    def log(self):
        return self._log.read_text()

    def launch(self, prefix=()):
        with self._log.open("a") as log:
            self.process = subprocess.Popen([*prefix, *COMMAND, *self.arguments], env=self.environment, stderr=log)
        return self

    def start(self, prefix=()):
        self.launch(prefix)
        until(lambda: self.process.poll() is not None or get(f"{self.url}/-/ready")[0] == 200)
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()
