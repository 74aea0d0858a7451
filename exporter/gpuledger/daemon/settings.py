"""Everything that `serve` was told."""

from typing import NamedTuple

from gpuledger.config import Config


class Settings(NamedTuple):
    state_dir: str
    procfs: str
    cgroupfs: str
    config: Config
    interval: float = 1.0
