"""The files that a site's prolog writes for Jobstats or dcgm-exporter.

A file counts only for a job that is on the node, so one left behind grants nothing.
"""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.devices.records import Card
from gpuledger.jobs import files

_MAX_FILES = 256


class Mapped(NamedTuple):
    names: tuple[str, ...]
    uid: int | None


def mapped(directories: Sequence[str], job_id: str, cards: Sequence[Card]) -> Mapped | None:
    """Each file is named after a GPU and has lines of `JOB` or `JOB UID`."""
    names, uid = [], None
    for directory in directories:
        try:
            with os.scandir(directory) as listing:
                entries = [entry for entry in listing if entry.is_file()][:_MAX_FILES]
        except OSError:
            continue
        for entry in entries:
            for line in files.read_or_empty(entry.path).removeprefix("\ufeff").splitlines():
                words = line.split()
                if words[:1] == [job_id]:
                    names.append(_instance_uuid(entry.name, cards) or entry.name)
                    uid = int(words[1]) if words[1:] and re.fullmatch(r"[0-9]{1,10}", words[1]) else uid
    return Mapped(tuple(names), uid) if names else None


def _instance_uuid(name: str, cards: Sequence[Card]) -> str | None:
    """dcgm-exporter calls a MIG instance `GPU.INSTANCE`."""
    return next((i.uuids[0] for card in cards for i in card.instances if name == f"{card.gpu}.{i.id}"), None)
