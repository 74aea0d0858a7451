"""`gpuledger ranks`."""

import argparse
import os
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType

from gpuledger import api
from gpuledger.analysis import structure
from gpuledger.analysis.job_search import SEARCHED
from gpuledger.cli import arguments, printing, sources
from gpuledger.common import units
from gpuledger.common.units import Column

_MOST_LISTED, _MOST_COMPARED, _MOST_CONCEPTS_SHOWN = 5, 16, 32


def configure(parser: argparse.ArgumentParser) -> None:
    share = arguments.number_between(0, 1)
    parser.add_argument("files", nargs="*", metavar="FILE", help="folded stacks, a file a rank; or a folder of them")
    parser.add_argument("--threshold", type=share, default=0.9, help="groups this similar merge (default: 0.9)")
    parser.add_argument(
        "--min-share", type=share, default=0, help="ignore calls in less than this share of the samples"
    )
    parser.add_argument("--job", metavar="ID", help="group that job's GPUs by their activity instead")
    parser.add_argument("--user", help="where several users have had a job of that ID")
    sources.add_source(parser)
    sources.add_period(parser, SEARCHED)
    printing.add_format(parser)


def run(options: argparse.Namespace) -> None:
    if bool(options.files) == bool(options.job):
        options.parser.error("give either files of folded stacks or --job ID")
    if len(options.files) == 1 and options.files[0].isdigit() and not os.path.exists(options.files[0]):
        options.parser.error(f"there is no file {options.files[0]}: for a job, write --job {options.files[0]}")
    if options.job:
        document = sources.connect(options).ranks(
            options.job, user=options.user, since=options.since, until=options.until
        )
    else:
        document = api.ranks_of_stacks(options.files, threshold=options.threshold, min_share=options.min_share)
    printing.print_result(options.format, document, lambda: list((_lines_of_job if options.job else _lines)(document)))


def _some(items: Sequence[object], separator: str = ", ") -> str:
    more = len(items) - _MOST_LISTED
    return separator.join([*map(str, items[:_MOST_LISTED]), *([f"and {more:,} more"] if more > 0 else [])])


def _lines(document: dict[str, Any]) -> Iterator[RenderableType]:
    groups, concepts = document["groups"], document["lattice"]
    for number, group in enumerate(groups):
        yield f"Group {number}: {len(group['members']):,} of {len(document['rows']):,} ({_some(group['members'])})"
        for key, heading in (("only_here", "Only here"), ("missing", "In all others, but not here")):
            if group[key] and (key == "only_here" or len(groups) > 2):
                yield f"  {heading}:\n    " + _some(group[key], "\n    ")
    if len(groups) == 1:
        yield "All behave alike."
        return
    shown = range(min(len(groups), _MOST_COMPARED))
    columns = [Column("row", "Group"), *(Column(str(number), str(number), "{:.2f}".format) for number in shown)]
    for key, heading in (("similarity", "Similarity"), ("subsumption", "Share of the column's calls that the row has")):
        yield f"\n{heading}" + (f", for the {len(shown)} largest groups" if len(shown) < len(groups) else "")
        yield printing.table(columns, [{"row": p} | {str(q): document[key][p][q] for q in shown} for p in shown])
    if not concepts:
        yield f"\nThe concept lattice has more than {structure.MAX_CONCEPTS} concepts, and is left out."
        return
    yield "\nConcept lattice, from the top" + (
        "; --format json has all" if len(concepts) > _MOST_CONCEPTS_SHOWN else ""
    )
    columns = [
        Column("concept", "Concept"),
        Column("groups", "Groups"),
        Column("pairs", "Calls in common", str),
        Column("parents", "Below"),
    ]
    rows = [
        {"concept": f"c{number}", "groups": _some(concept["groups"]) or "none", "pairs": concept["pairs"]}
        | {"parents": _some([f"c{parent}" for parent in concept["parents"]])}
        for number, concept in enumerate(concepts[:_MOST_CONCEPTS_SHOWN])
    ]
    yield printing.table(columns, rows)


def _lines_of_job(document: dict[str, Any]) -> Iterator[RenderableType]:
    yield f"Job {document['job']}, {document['period']}"
    columns = [Column("group", "Group"), Column("member", "GPU"), Column("activity", "Activity", units.sparkline)]
    yield printing.table([*columns, Column("busy_share", "Busy", units.percent)], document["rows"])
    yield f"Imbalance {document['imbalance']:.2f}. Stragglers: {', '.join(document['stragglers']) or 'none'}."
