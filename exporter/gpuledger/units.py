"""Numbers as people read them."""

STATE_COLOURS = {
    "busy": "#2e9e5b",
    "idle": "#f0a030",
    "unmeasured": "#9a7fd1",
    "stray": "#e0524d",
    "free": "#5b9bd5",
    "unknown": "#8a8f98",
}
"""The same on the status page, in the dashboards and in reports."""


def duration(seconds: float) -> str:
    minutes = int(seconds // 60)
    if minutes >= 48 * 60:
        return f"{minutes // 1440} d {minutes // 60 % 24} h"
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min" if minutes else f"{int(seconds)} s"


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"
