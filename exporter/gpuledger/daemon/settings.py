"""Everything that `serve` was told."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from gpuledger.outputs.snapshot import Snapshot
from gpuledger.settings.config import Config

if TYPE_CHECKING:
    from gpuledger.outputs.ganglia.channels import SendChannel
    from gpuledger.outputs.web_auth import WebAuth


class Settings(NamedTuple):
    state_dir: str
    procfs: str
    cgroupfs: str
    config: Config
    interval: float = 1.0
    compat: tuple[str, ...] = ()
    ganglia: "tuple[SendChannel, ...]" = ()
    guard: "WebAuth | None" = None
    mask: Callable[[Snapshot], Snapshot] = lambda snapshot: snapshot
    hub_token: str = ""
    sysfs: str = "/sys"
