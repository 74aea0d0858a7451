"""Merges any number of ledgers' records with only a few files open."""

import heapq
import marshal
import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import IO

from gpuledger.common.errors import Problem
from gpuledger.history.records import UsageRecord

_OPEN_AT_MOST = 8
"""Each takes up to three descriptors, and a cache."""
_RECORDS_IN_A_BLOCK, _BYTES_IN_MEMORY = 64, 1 << 24


def merged(streams: Sequence[Iterator[UsageRecord]]) -> Iterator[UsageRecord]:
    """By job ID. A stream holds its ledger open from its first record to its last, so many are read in turn."""
    if len(streams) <= _OPEN_AT_MOST:
        return streams[0] if len(streams) == 1 else iter(heapq.merge(*streams, key=itemgetter(0)))
    return _through_a_file(streams)


def _through_a_file(streams: Sequence[Iterator[UsageRecord]]) -> Iterator[UsageRecord]:
    try:
        with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as file:
            written = [list(_write(file, stream)) for stream in streams]
            yield from heapq.merge(*(_read(file, blocks) for blocks in written), key=itemgetter(0))
    except OSError as error:
        raise Problem(f"cannot write a temporary file: {error.strerror}; set TMPDIR to a folder with room") from error


def _write(file: IO[bytes], stream: Iterator[UsageRecord]) -> Iterator[tuple[int, int]]:
    """Yields each block's offset and size."""
    while block := list(map(tuple, islice(stream, _RECORDS_IN_A_BLOCK))):
        yield file.tell(), file.write(marshal.dumps(block))


def _read(file: IO[bytes], blocks: list[tuple[int, int]]) -> Iterator[UsageRecord]:
    for offset, size in blocks:
        file.seek(offset)
        yield from map(UsageRecord._make, marshal.loads(file.read(size)))
