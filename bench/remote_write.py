"""Puts a past into a running Prometheus's memory, where its own last hour is. promtool can only write blocks."""

import cramjam
import proto

FLAG = "--web.enable-remote-write-receiver"


# The fields of Remote-Write 1.0 that are needed here.
class Label(proto.Message):
    name = proto.Field(proto.STRING, number=1)
    value = proto.Field(proto.STRING, number=2)


class Sample(proto.Message):
    value = proto.Field(proto.DOUBLE, number=1)
    timestamp = proto.Field(proto.INT64, number=2)


class TimeSeries(proto.Message):
    labels = proto.RepeatedField(Label, number=1)
    samples = proto.RepeatedField(Sample, number=2)


class WriteRequest(proto.Message):
    timeseries = proto.RepeatedField(TimeSeries, number=1)


class Writer:
    def __init__(self, server, times):
        self._server = server
        self._stamps = [int(at * 1000) for at in times]

    def write(self, series):
        """Each is its labels, and a value for each of the times."""
        request = WriteRequest.pb()()  # protobuf's own class, which is much faster to fill than the wrapper
        for labels, values in series:
            entry = request.timeseries.add(labels=[{"name": key, "value": labels[key]} for key in sorted(labels)])
            add = entry.samples.add
            for stamp, value in zip(self._stamps, values, strict=True):
                add(timestamp=stamp, value=value)
        body = bytes(cramjam.snappy.compress_raw(request.SerializeToString()))
        headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
        self._server.post("api/v1/write", body, headers)
