"""`gpuledger ranks`."""

import argparse
import os
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType

from gpuledger import units
from gpuledger.analysis import stragglers, structure
from gpuledger.analysis.job_story import Story
from gpuledger.cli import arguments, job, printing, sources
from gpuledger.errors import Problem
from gpuledger.history import folded
from gpuledger.units import Column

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
    sources.add_period(parser, job.SEARCHED)
    printing.add_format(parser)


def run(options: argparse.Namespace) -> None:
    if bool(options.files) == bool(options.job):
        options.parser.error("give either files of folded stacks or --job ID")
    if len(options.files) == 1 and options.files[0].isdigit() and not os.path.exists(options.files[0]):
        options.parser.error(f"there is no file {options.files[0]}: for a job, write --job {options.files[0]}")
    document = _of_job(options) if options.job else _of_stacks(options)
    printing.print_result(options.format, document, lambda: list((_told_of_job if options.job else _told)(document)))


def _calls(pairs: folded.Pairs) -> list[str]:
    """Where the difference begins comes first."""
    callees = {callee for _, callee in pairs}
    return [f"{caller} > {callee}" for caller, callee in sorted(pairs, key=lambda pair: (pair[0] in callees, pair))]


def _of_stacks(options: argparse.Namespace) -> dict[str, Any]:
    groups = structure.group(folded.read(options.files, options.min_share), options.threshold)
    concepts = structure.lattice(groups)
    described = [
        {"members": group.members, "pairs": len(group.pairs), "only_here": _calls(own), "missing": _calls(lacking)}
        for group, (own, lacking) in zip(groups, structure.distinctions(groups), strict=True)
    ]
    return {
        "groups": described,
        "rows": [{"member": name, "group": number} for number, group in enumerate(groups) for name in group.members],
        "similarity": [[structure.similarity(p.pairs, q.pairs) for q in groups] for p in groups],
        "subsumption": structure.subsumption(groups),
        "lattice": concepts and [concept._asdict() | {"pairs": len(concept.pairs)} for concept in concepts],
    }


def _some(items: Sequence[object], separator: str = ", ") -> str:
    more = len(items) - _MOST_LISTED
    return separator.join([*map(str, items[:_MOST_LISTED]), *([f"and {more:,} more"] if more > 0 else [])])


def _told(document: dict[str, Any]) -> Iterator[RenderableType]:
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


def _of_job(options: argparse.Namespace) -> dict[str, Any]:
    site, clock = sources.site(options), sources.clock(options)
    _, jobs, devices = job.find(sources.history(options, site), options.job, sources.period(options, clock), clock)
    jobs = [parts for parts in jobs if options.user in (None, parts[0].user)]
    if len(jobs) != 1:
        raise Problem(f"{options.job} names {len(jobs)} jobs: give one task's ID, --user or --cluster")
    story = Story(jobs[0], devices, site, clock)
    if not (found := stragglers.find(story.gpus, story.life)):
        raise Problem(f"job {options.job} has fewer than two GPUs whose activity was measured")
    curves = [found.activity[group[0]] for group in found.groups]
    return {
        "job": options.job,
        "period": clock.describe(story.life),
        "imbalance": found.imbalance,
        "stragglers": found.stragglers,
        "groups": [{"members": group} for group in found.groups],
        "similarity": [[stragglers.likeness(p, q) for q in curves] for p in curves],
        "rows": [
            {"group": number, "member": name, "busy_share": found.busy_share[name], "activity": found.activity[name]}
            for number, group in enumerate(found.groups)
            for name in group
        ],
    }


def _told_of_job(document: dict[str, Any]) -> Iterator[RenderableType]:
    yield f"Job {document['job']}, {document['period']}"
    columns = [Column("group", "Group"), Column("member", "GPU"), Column("activity", "Activity", units.sparkline)]
    yield printing.table([*columns, Column("busy_share", "Busy", units.percent)], document["rows"])
    yield f"Imbalance {document['imbalance']:.2f}. Stragglers: {', '.join(document['stragglers']) or 'none'}."
