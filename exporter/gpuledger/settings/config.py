"""The optional YAML file given to --config."""

from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.settings import yaml_file as read


class Config(NamedTuple):
    dormant_after: float = 15 * 60
    keep_finished_jobs: float = 5 * 60
    retention: float = 397 * 86400
    slurm_ask_controller: bool = True
    slurm_node_name: str = ""
    slurm_gres_conf: str = ""
    mapping_dirs: tuple[str, ...] = ("/run/gpustat",)
    host_root: str = "/"
    pseudonym_key_file: str = ""
    mask_accounts_and_pods: bool = False
    stuck_after: float = 30 * 60
    stuck_power_ratio: float = 0.35
    stuck_memory_ratio: float = 0.02
    hub_token_file: str = ""
    keep_past_users: float = 25 * 3600


_READERS: dict[str, read.Reader] = {
    "dormant_after": read.at_least("1s"),
    "keep_finished_jobs": read.at_least("1s"),
    "keep_past_users": read.at_least("1h"),  # the recording rules bridge an hour without a scrape
    "retention": read.at_least("1d"),
    "slurm_ask_controller": read.flag,
    "slurm_node_name": read.text,
    "slurm_gres_conf": read.path,
    "mapping_dirs": read.each(read.path),
    "host_root": read.path,
    "pseudonym_key_file": read.path,
    "mask_accounts_and_pods": read.flag,
    "stuck_after": read.at_least("1s"),
    "stuck_power_ratio": read.number(1),
    "stuck_memory_ratio": read.number(1),
    "hub_token_file": read.path,
}


def load(path: str | None) -> Config:
    config = Config(**read.checked(read.read_yaml(path), _READERS, path)) if path else Config()
    if config.mask_accounts_and_pods and not config.pseudonym_key_file:
        raise Problem(f"{path}: mask_accounts_and_pods needs pseudonym_key_file")
    return config
