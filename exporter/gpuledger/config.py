"""The optional YAML file given to --config."""

import difflib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from gpuledger.errors import Problem

MAX_FILE_BYTES = 1 << 20
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class Config(NamedTuple):
    dormant_after: float = 15 * 60
    keep_finished_jobs: float = 5 * 60
    retention: float = 397 * 86400
    slurm_ask_controller: bool = True
    slurm_node_name: str = ""
    slurm_gres_conf: str = ""
    mapping_dirs: tuple[str, ...] = ("/run/gpustat",)
    host_root: str = "/"


def seconds(value: object) -> float:
    """Read `900`, `15m` or `1h30m`."""
    text = str(value).replace(" ", "")
    if not re.fullmatch(r"\d{1,12}(\.\d+)?|(\d{1,12}(\.\d+)?[smhdw])+", text):
        raise ValueError("a duration such as 90s, 15m, 12h or 400d")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"([\d.]+)([a-z]?)", text))


def _at_least(least: str) -> Callable[[object], float]:
    def read(value: object) -> float:
        if seconds(value) < seconds(least):
            raise ValueError(f"at least {least}")
        return seconds(value)

    return read


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("text (put a number in quotes)")
    return value


def _path(value: object) -> str:
    if not (isinstance(value, str) and value.startswith("/")):
        raise ValueError("an absolute path")
    return value


def _paths(value: object) -> tuple[str, ...]:
    return tuple(_path(item) for item in (value if isinstance(value, list) else [value]))


_READERS: dict[str, Callable[[object], Any]] = {
    "dormant_after": _at_least("1s"),
    "keep_finished_jobs": _at_least("1s"),
    "retention": _at_least("1d"),
    "slurm_ask_controller": _flag,
    "slurm_node_name": _text,
    "slurm_gres_conf": _path,
    "mapping_dirs": _paths,
    "host_root": _path,
}


def read_yaml(path: str) -> dict[Any, Any]:
    """A YAML file of settings, in which no top-level key stands twice."""
    import yaml  # a megabyte that a node without a config file need not spend

    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise Problem(f"{path}: larger than 1 MiB, which no settings file needs")
        settings = yaml.safe_load(content)
    except OSError as error:
        raise Problem(f"cannot read {path}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(re.sub(r'in "<byte string>", |:\n.*\n *\^', " ", str(error)).split())
        raise Problem(f"{path}: not valid YAML: {cause}") from error
    if settings is None:
        return {}
    if not isinstance(settings, dict):
        raise Problem(f"{path}: expected lines of the form `key: value`, with a space after the colon")
    seen = set()
    for key, _ in getattr(yaml.compose(content, yaml.SafeLoader), "value", ()):
        if key.value in seen:
            raise Problem(f"{path}: line {key.start_mark.line + 1} sets {key.value!r} a second time")
        seen.add(key.value)
    return settings


def load(path: str | None) -> Config:
    values = {}
    for key, value in (read_yaml(path) if path else {}).items():
        if key not in _READERS:
            close = difflib.get_close_matches(str(key).lower(), _READERS, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(_READERS)}"
            raise Problem(f"{path}: unknown key {key!r}; {hint}")
        try:
            values[key] = _READERS[key](value)
        except ValueError as error:
            raise Problem(f"{path}: {key} must be {error}, not {value!r}") from error
    return Config(**values)
