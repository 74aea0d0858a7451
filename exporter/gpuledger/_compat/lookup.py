"""Finds what an old name stands for.

names_0_1.json lists what each module of 0.1.0 had: under "" the names that it defined, and under another module's
name those that it imported from there. It never changes.
"""

import importlib
import json
from pathlib import Path
from types import ModuleType
from typing import Any

from gpuledger._compat import PREFIX
from gpuledger._compat.moves import ADAPTERS, MODULES, NAMES

RELEASED = {
    module: {name: origin for origin, names in origins.items() for name in names.split()}
    for module, origins in json.loads(Path(__file__).with_name("names_0_1.json").read_bytes()).items()
}


def has_moved(module: str) -> bool:
    return module in MODULES


def locate(module: str, name: str) -> tuple[str, str] | None:
    """The full name of the module that has it now, and its name there. None unless the old module defined it."""
    if RELEASED.get(module, {}).get(name) != "":
        return None
    if adapters := ADAPTERS.get(f"{module}:{name}"):
        return f"{__package__}.{adapters}", name
    home, _, new_name = NAMES.get(f"{module}:{name}", name).rpartition(":")
    return PREFIX + (home or MODULES.get(module, module)), new_name


def attribute(module: ModuleType, name: str) -> Any:
    short = module.__name__.removeprefix(PREFIX)
    had = RELEASED.get(short, {})
    if name == "__all__":
        return sorted({*had, *(own for own in vars(module) if not own.startswith("_"))})
    if (target := locate(short, name)) and target != (module.__name__, name):
        return getattr(importlib.import_module(target[0]), target[1])
    if origin := had.get(name):
        return getattr(importlib.__import__((PREFIX + origin).rstrip("."), fromlist=[name]), name)
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
