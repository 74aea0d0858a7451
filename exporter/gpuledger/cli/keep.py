"""`gpuledger keep`."""

import argparse

from gpuledger.cli import arguments, printing, sources
from gpuledger.common import units
from gpuledger.documents import policy_sentences
from gpuledger.inputs import durations


def _length(text: str) -> float:
    """Whoever types `2` means hours, and would be given two seconds."""
    if not (durations.has_units(text) and 1 <= arguments.duration(text) <= 366 * durations.DAY):
        raise argparse.ArgumentTypeError(f"expected a length with its unit, such as 30m or 2h, not {text!r:.80}")
    return arguments.duration(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="JOB", help="one of your running jobs, an array, or its task as 123_4")
    parser.add_argument(
        "--for",
        dest="seconds",
        type=_length,
        metavar="TIME",
        help="from now (default: 2h, or as long as the site allows)",
    )
    printing.add_format(parser)
    sources.add_hub(parser)


def run(options: argparse.Namespace) -> None:
    books = sources.connect_to_hub(options)
    kept, clock = books.keep(options.id, options.seconds), books.clock()

    def sentence(row: dict[str, str | float | None]) -> str:
        told = f"Job {row['job']} is left alone until {policy_sentences.shown(str(row['kept_until']), clock)}."
        if (left := row["left_seconds"]) is None:
            return told
        return (
            f"{told} It can be kept {f'for {units.duration(float(left))} more' if float(left) >= 1 else 'no longer'}."
        )

    printing.print_result(options.format, kept, lambda: list(map(sentence, kept["rows"])))
