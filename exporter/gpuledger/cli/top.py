"""`gpuledger top`."""

import argparse
from collections.abc import Callable
from functools import partial

from gpuledger import api
from gpuledger.analysis import status
from gpuledger.cli import arguments, printing, sources, top_live, top_views
from gpuledger.common.errors import Problem


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--exporter", metavar="URL", help="one node's exporter (default: this node's, if it answers)")
    sources.add_source(parser)
    printing.add_format(parser)
    parser.add_argument("--user", help="only this user's GPUs")
    parser.add_argument("--idle", action="store_true", help="only GPUs never used, or idle for a minute or more")
    parser.add_argument("--stuck", action="store_true", help="only GPUs whose job is probably stuck; with --idle, both")
    parser.add_argument(
        "--sort",
        choices=status.SORTS,
        type=str.lower,
        default="node",
        metavar="KEY",
        help=f"one of {', '.join(status.SORTS)} (default: node)",
    )
    parser.add_argument(
        "--view",
        choices=["list", "map"],
        type=str.lower,
        help="a line or a character for each GPU (default: the list, unless it overflows the live screen)",
    )
    parser.add_argument("--once", action="store_true", help="print once, as in a pipe")
    parser.add_argument("--interval", type=arguments.duration_between(0.2, 3600), default=2, metavar="SECONDS")


def run(options: argparse.Namespace) -> None:
    read = partial(_reader(options), user=options.user)
    whole = read()
    only = tuple(kind for kind in status.FILTERS if getattr(options, kind))
    if options.once or options.format != "table" or not top_live.is_possible():
        document = status.select(whole, options.sort, only)
        view = partial(top_views.whole_map, whole) if options.view == "map" else top_views.whole_list
        printing.print_result(options.format, document, lambda: view(document), next(iter(whole["rows"]), ()))
        if options.format == "csv" and document["notes"]:
            printing.print_notes(*document["notes"])
    else:
        top_live.run(read, whole, top_views.Choice(options.view, options.sort, only), options.interval)


def _reader(options: argparse.Namespace) -> Callable[..., api.Document]:
    """With no source given, this node's exporter comes before the site's hub or Prometheus."""
    books = sources.connect(options)
    if sources.is_given(options):
        return books.top
    own = {name: getattr(options, name) for name in ("prometheus_password_file", "prometheus_token_file")}
    url = options.exporter or arguments.DEFAULT_LISTEN_ADDRESS
    local = partial(api.top_of_node, url, books.site._replace(**own), pseudonyms=options.pseudonyms)
    if (books.site.hub_url or books.site.prometheus_url) and not options.exporter:
        try:
            local()
        except Problem:
            return books.top
    return local
