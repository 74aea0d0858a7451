"""`gpuledger ranks`."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from rich.console import RenderableType

from gpuledger import api
from gpuledger.analysis import structure
from gpuledger.analysis.differences import MIN_DIFFERENCE
from gpuledger.analysis.job_search import SEARCHED
from gpuledger.cli import arguments, printing, sources
from gpuledger.common import units
from gpuledger.common.text import listed, printable
from gpuledger.common.units import Column

_MOST_LISTED, _MOST_COMPARED, _MOST_CONCEPTS_SHOWN = 5, 16, 32
_MOST_DIFFERENCES = 20
_JOB_ID = re.compile(r"\d+(_\d+|_?\[\d+\]|\+\d+)?")


def configure(parser: argparse.ArgumentParser) -> None:
    share = arguments.number_between(0, 1)
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="folded stacks, a file a rank; a folder of them; or a job's ID"
    )
    parser.add_argument(
        "--min-difference",
        type=arguments.number_between(0.001, 0.9),
        default=MIN_DIFFERENCE,
        metavar="SHARE",
        help="ranks differ from this share of their time in one call (default: %(default)s)",
    )
    parser.add_argument(
        "--threshold", type=share, help="group by which calls were seen at all; sets this similar merge (try 0.9)"
    )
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
    job = options.job
    if len(options.files) == 1 and _JOB_ID.fullmatch(options.files[0]) and not os.path.exists(options.files[0]):
        job = options.files[0]
    if job:
        document = sources.connect(options).ranks(job, user=options.user, since=options.since, until=options.until)
        details = _lines_of_job
    else:
        document = api.ranks_of_stacks(
            options.files,
            threshold=options.threshold,
            min_share=options.min_share,
            min_difference=options.min_difference,
        )
        details = _lines_of_shares if options.threshold is None else _lines_of_calls
    opening = [document["verdict"], *document["notes"]]
    if options.format == "csv":
        printing.print_notes(*opening)
    elif options.format == "table" and not sys.stdout.isatty():
        print(printable(opening.pop(0)))  # on one line however long, for `head -1`
    if (lines := [*opening, *details(document)]) or options.format != "table":
        printing.print_result(options.format, document, lambda: lines)


def _lines_of_shares(document: dict[str, Any]) -> Iterator[RenderableType]:
    if document["grouped_by"] == "calls" and len(document["groups"]) > 1:
        yield "To group single dumps of the stacks by the calls in them, give --threshold 0.9."
    if not document["differences"]:
        return
    columns = [
        Column("ranks", "Ranks"),
        Column("call", "Call"),
        Column("share", "Their samples", units.percent),
        Column("usual_share", "Usual", units.percent),
    ]
    rows = [
        row | {"ranks": "" if position else listed(members)}
        for members, same in groupby(document["differences"], itemgetter("members"))
        for position, row in enumerate(same)
    ]
    yield ""
    yield printing.table(columns, rows[:_MOST_DIFFERENCES])
    yield f"The usual share is that of {listed(document['groups'][0]['members'])}."
    if len(rows) > _MOST_DIFFERENCES:
        yield f"--format json has {len(rows) - _MOST_DIFFERENCES} more differences."


def _lines_of_calls(document: dict[str, Any]) -> Iterator[RenderableType]:
    groups, concepts = document["groups"], document["lattice"]
    yield "\nBy the calls that were seen at all, which for rare calls is chance:"
    for number, group in enumerate(groups):
        yield f"Group {number}: {len(group['members']):,} of {len(document['rows']):,} ({listed(group['members'])})"
        for key, heading in (("only_here", "Only here"), ("missing", "In all others, but not here")):
            if group[key] and (key == "only_here" or len(groups) > 2):
                yield f"  {heading}:"
                yield from (f"    {call}" for call in group[key][:_MOST_LISTED])
                if len(group[key]) > _MOST_LISTED:
                    yield f"    and {len(group[key]) - _MOST_LISTED:,} more"
    if len(groups) == 1:
        return
    shown = range(min(len(groups), _MOST_COMPARED))
    columns = [Column("row", "Group"), *(Column(str(number), str(number), "{:.2f}".format) for number in shown)]
    for key, heading in (("similarity", "Similarity"), ("subsumption", "Share of the column's calls that the row has")):
        if document[key] is None:
            yield f"\n{heading}: left out, since there are too many functions."
            continue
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
        {
            "concept": f"c{number}",
            "groups": listed(list(map(str, concept["groups"]))) or "none",
            "pairs": concept["pairs"],
        }
        | {"parents": listed([f"c{parent}" for parent in concept["parents"]])}
        for number, concept in enumerate(concepts[:_MOST_CONCEPTS_SHOWN])
    ]
    yield printing.table(columns, rows)


def _lines_of_job(document: dict[str, Any]) -> Iterator[RenderableType]:
    yield f"\nJob {document['job']}, {document['period']}"
    columns = [Column("group", "Group"), Column("member", "GPU"), Column("activity", "Activity", units.sparkline)]
    yield printing.table([*columns, Column("busy_share", "Busy", units.percent)], document["rows"])
    yield f"Imbalance {document['imbalance']:.2f}. Stragglers: {', '.join(document['stragglers']) or 'none'}."
