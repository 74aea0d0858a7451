"""What `gpuledger measure` prints and writes once the program has ended."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from rich.console import RenderableType

from gpuledger.cli import job, printing
from gpuledger.common.errors import Problem
from gpuledger.documents import run_sentences
from gpuledger.inputs.times import Clock
from gpuledger.measure import summary
from gpuledger.measure.session import End, Session

_JOBS_HEADING = 2
"""The lines in which `job` gives an ID and a period in minutes."""


def deliver(session: Session, end: End, json_path: str | None, page_path: str | None) -> None:
    """The files come first, since the terminal may have gone."""
    try:
        run = session.document()
    except Problem as problem:
        note = {"kind": "not_measured", "text": f"Nothing else could be measured: {problem}."}
        run = summary.outcome(session.start, end) | {"rows": [], "notes": [note]}
    errors = []
    for path, render in ((json_path, _json), (page_path, _page)):
        try:
            if path:
                printing.write_file(path, render(run))
        except Problem as problem:
            errors.append(f"gpuledger: {problem}")
    printing.show("", *_lines(run), *errors)


def _json(run: dict[str, Any]) -> str:
    return json.dumps(run, indent=2) + "\n"


def _page(run: dict[str, Any]) -> str:
    from gpuledger.documents import job_page

    return job_page.render(run, Clock.in_zone())


def _lines(run: dict[str, Any]) -> Iterator[RenderableType]:
    yield f"gpuledger: {run_sentences.command(run)}"
    yield run_sentences.overview(run)
    if "host" in run:
        details = islice(job._in_full(run, Clock.in_zone()), _JOBS_HEADING, None)
        # With no GPU, neither its empty table nor an all-clear means anything.
        yield from details if run["rows"] else islice(details, 1, None if run["diagnosis"] else 2)
    yield from (f"Note: {note['text']}" for note in run["notes"])
