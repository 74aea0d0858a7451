"""Grows a run's use of the host from readings, whose counters may begin again at any time."""

from gpuledger.jobs.records import HOST_COUNTERS, HostUsage


def grown(booked: HostUsage | None, last: HostUsage | None, reading: HostUsage) -> HostUsage:
    """`last` has the readings before, unless the daemon has just started. Then a cgroup's counters catch up."""
    if booked is None:
        booked = HostUsage()
    counters = {}
    for name in HOST_COUNTERS:
        if (raw := getattr(reading, name)) is not None:
            total, before = getattr(booked, name) or 0, getattr(last, name, None)
            counters[name] = total + max(0, raw - (total if before is None else before))
    return reading.after(booked)._replace(**counters)


def summed(earlier: HostUsage | None, run: HostUsage | None) -> HostUsage | None:
    """The counters of both, with the later run's gauges."""
    if earlier is None or run is None:
        return run or (earlier and earlier._replace(memory_bytes=None))
    known = (name for name in HOST_COUNTERS if None not in (getattr(earlier, name), getattr(run, name)))
    return run.after(earlier)._replace(**{name: getattr(earlier, name) + getattr(run, name) for name in known})
