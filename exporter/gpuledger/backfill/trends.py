"""The recorded series, as far as a repair has to know them."""

from typing import NamedTuple

from gpuledger.assets import recording
from gpuledger.history.client import Client
from gpuledger.inputs.times import Period

LABEL = "backfill"
"""Numbers the runs. It keeps their samples apart from the rules' and from each other's."""
LIVE, ADDED = f'{LABEL}=""', f'{LABEL}!=""'
DONE = "instance:gpuledger_backfill:seconds"
"""A sample says that a node has been repaired from that moment on, for that long."""
GPUS = "cluster:gpuledger_gpus:count"
BUCKET_SECONDS = 300
"""An added step stands for this long, which is also the grain of the books."""


class StepRule(NamedTuple):
    """One of those that read the scraped counters."""

    level: str
    name: str
    states: tuple[str, ...] = ()
    """Where it stands for the part of the rule that records these."""

    @property
    def record(self) -> str:
        return f"{self.level}:gpuledger_{self.name}:step1m"

    @property
    def counter(self) -> str:
        name = f"user_{self.name}" if self.level == "user" else f"gpu_{self.name.removeprefix('gpu_')}"
        return f"gpuledger_{name}_total"

    @property
    def one_state(self) -> str:
        """A matcher for where one series will do for all of a counter's."""
        return f'state="{(self.states or ["idle"])[0]}"' if self.name == "gpu_seconds" else ""

    def parts(self) -> list["StepRule"]:
        """Those that Prometheus evaluates apart, within one shard."""
        return [self._replace(states=states) for states in recording.STATE_PARTS] if self == CARD_TIME else [self]

    def shards(self, rule_shards: int) -> int:
        return recording.user_shards(self.name, rule_shards) if self.level == "user" else rule_shards


USER_TIME, DORMANT, USER_ENERGY, STUCK = (StepRule("user", name) for name in recording.USER_COUNTERS)
CARD_TIME, CARD_ENERGY = (StepRule("cluster", name) for name in recording.GPU_COUNTERS)
USER_RULES = USER_TIME, DORMANT, USER_ENERGY, STUCK
STEP_RULES = *USER_RULES, CARD_TIME, CARD_ENERGY


def summed(selector: str, period: Period) -> str:
    """To be asked at the period's end. It leaves out the left edge on Prometheus 2 too, as the rules do."""
    length = round(period.seconds * 1000)
    whole = f"sum_over_time({selector}[{length + 1}ms])"
    return f"{whole} - sum_over_time({selector}[1ms] offset {length}ms) or {whole}"


def moments(client: Client, selector: str, period: Period) -> list[float]:
    """When a rule that runs each minute recorded any of these series."""
    found: set[float] = set()
    for piece in period.pieces(6 * 3600):
        rows = client.samples(f"max(timestamp({selector}))", start=piece.since, end=piece.until + 59, step=60)
        found.update(at for samples in rows.values() for _, at in samples)
    return sorted(at for at in found if period.since <= at <= period.until)
