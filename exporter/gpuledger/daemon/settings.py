"""Everything that `serve` was told."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from gpuledger.config import Config
from gpuledger.outputs.snapshot import Snapshot

if TYPE_CHECKING:
    from gpuledger.outputs.ganglia.channels import Channel
    from gpuledger.outputs.guard import Guard


class Settings(NamedTuple):
    state_dir: str
    procfs: str
    cgroupfs: str
    config: Config
    interval: float = 1.0
    compat: tuple[str, ...] = ()
    ganglia: "tuple[Channel, ...]" = ()
    guard: "Guard | None" = None
    mask: Callable[[Snapshot], Snapshot] = lambda snapshot: snapshot
