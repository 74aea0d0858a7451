"""Puts a past into a running Prometheus's memory, where its own last hour is. promtool can only write blocks."""

import struct

FLAG = "--web.enable-remote-write-receiver"


def _varint(number):
    low, high = number & 127, number >> 7
    return bytes([low | 128]) + _varint(high) if high else bytes([low])


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


class Writer:
    def __init__(self, server, times):
        self._server = server
        self._samples = b"".join(_field(2, b"\x09" + bytes(8) + b"\x10" + _varint(int(at * 1000))) for at in times)
        self._count = len(times)

    def _series(self, labels, values):
        samples, packed = bytearray(self._samples), struct.pack(f"<{self._count}d", *values)
        for byte in range(8):  # each sample is as long as the next, and its value starts at its fourth byte
            samples[3 + byte :: len(samples) // self._count] = packed[byte::8]
        pairs = (_field(1, _field(1, key.encode()) + _field(2, text.encode())) for key, text in sorted(labels.items()))
        return _field(1, b"".join(pairs) + samples)

    def write(self, series):
        """Each is its labels, and a value for each of the times."""
        message = b"".join(self._series(labels, values) for labels, values in series)
        one_snappy_literal = _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
        self._server.post("api/v1/write", one_snappy_literal)
