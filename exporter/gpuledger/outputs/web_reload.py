"""Follows the web config as it changes. A file that is cut short is often valid, so a reload turns nothing off."""

import logging
import marshal
import mmap
import os
import threading
from contextlib import suppress

from gpuledger.common.errors import Problem
from gpuledger.outputs import web_config
from gpuledger.outputs.web_config import WebConfig
from gpuledger.settings import yaml_file

_SAVED_BYTES = 5 * yaml_file.MAX_FILE_BYTES
"""Room for the config and its three PEM files. Only the pages in use take memory."""

log = logging.getLogger(__name__)


class ConfigReloader:
    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        self._lock = threading.Lock()
        self._stamps: dict[str, object] = {}
        """Of each file that the last attempt to load has tried."""
        self._contents: dict[str, bytes] = {}
        """The files behind the settings in force."""
        self._saved = mmap.mmap(-1, _SAVED_BYTES)
        """The same, shared across forks: a process that replaces another must not go back to revoked passwords."""
        self._pid = os.getpid()
        self._adopt(*self._load())

    def refresh(self) -> WebConfig:
        with self._lock:
            if self._pid != os.getpid():
                self._pid = os.getpid()
                self._restore()
            if any(_stamp(file) != stamp for file, stamp in self._stamps.items()):
                try:
                    self._reload()
                except (Problem, OSError, ValueError) as problem:
                    log.warning("keeping the web config as it was, with its passwords: %s", problem)
            return self.config

    def _reload(self) -> None:
        config, contents = self._load()
        if lost := [name for name in self.config.protections if name not in config.protections]:
            raise Problem(f"{self._path} would turn off {', '.join(lost)}; if that is meant, restart the service")
        if contents != self._contents:
            self._adopt(config, contents)
            log.info("reloaded %s, which turns on: %s", self._path, ", ".join(config.protections) or "nothing")

    def _load(self) -> tuple[WebConfig, dict[str, bytes]]:
        self._stamps, contents = {}, {}

        def read(file: str) -> bytes:
            self._stamps[file] = _stamp(file)  # before reading, so that a write in between is noticed
            try:
                contents[file] = yaml_file.read_bytes(file)
            except Problem as problem:
                # A key that only root can read must not keep a removed password alive.
                if file == self._path or file not in self._contents:
                    raise
                log.warning("keeping the copy that was read before: %s", problem)
                contents[file] = self._contents[file]
            return contents[file]

        return web_config.load(self._path, read), contents

    def _adopt(self, config: WebConfig, contents: dict[str, bytes]) -> None:
        self.config, self._contents = config, contents
        saved = marshal.dumps(contents)
        self._saved[: len(saved)] = saved

    def _restore(self) -> None:
        with suppress(Problem, EOFError, LookupError, TypeError, ValueError):  # its writer was killed halfway
            if (contents := marshal.loads(self._saved)) != self._contents:
                self._adopt(web_config.load(self._path, contents.__getitem__), contents)


def _stamp(file: str) -> object:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
