"""What `gpuledger measure` prints and writes once the program has ended."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rich.console import RenderableType

from gpuledger.cli import job, printing
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.common.units import Column
from gpuledger.documents import run_sentences
from gpuledger.documents.diagnosis_sentences import host_sentence
from gpuledger.inputs.times import Clock
from gpuledger.measure import summary
from gpuledger.measure.session import End, Session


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
                _write(path, render(run))
        except Problem as problem:
            errors.append(f"gpuledger: {problem}")
    printing.show("", *_lines(run), *errors)


def _write(path: str, text: str) -> None:
    """To open /dev/stdout anew would wipe out a file that the program's output went to."""
    for stream in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(stream)):
                with open(stream, "w", encoding="utf-8", closefd=False) as file:
                    file.write(text)
                return
    printing.write_file(path, text)


def _json(run: dict[str, Any]) -> str:
    return json.dumps(run, indent=2) + "\n"


def _page(run: dict[str, Any]) -> str:
    from gpuledger.documents import job_page

    return job_page.render(run, Clock.in_zone())


def _lines(run: dict[str, Any]) -> Iterator[RenderableType]:
    yield f"gpuledger: {run_sentences.command(run)}"
    yield run_sentences.overview(run)
    if rows := [row | {"gpu": row["gpu"].removeprefix(f"{row['node']} GPU ")} for row in run["rows"]]:
        columns = [Column("gpu", "GPU"), Column("activity", "Activity", units.sparkline), *run_sentences.figures(rows)]
        yield printing.table(columns, rows, spare=("energy_kwh", "dormant_hours", "peak_memory_bytes"))
    if rows or run.get("diagnosis"):
        yield from job.below_the_table(run, run["rows"], Clock.in_zone())
    elif run.get("host"):
        yield host_sentence(run["host"])
    yield from (f"Note: {note['text']}" for note in run["notes"])
