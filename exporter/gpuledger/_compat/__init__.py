"""Keeps every Python name of every release working. Nothing else in gpuledger may use it, or an old name.

An import hook makes up the modules that have moved, and lets the others answer for names that they no longer have.
`moves` says where each went. The tables are loaded only when an old name is asked for.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from gpuledger._compat import reading_fields

PREFIX = "gpuledger."


def _lookup() -> Any:
    return importlib.import_module(f"{__name__}.lookup")


def _old_name(module: ModuleType, name: str) -> Any:
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    return _lookup().attribute(module, name)


class _MovedModule(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._undo: dict[str, Callable[[], None]] = {}

    def __getattr__(self, name: str) -> Any:
        return _old_name(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        """A program that changes a constant, such as a limit, means to change the one that is used."""
        if not name.startswith("_") and (target := _lookup().locate(self.__name__.removeprefix(PREFIX), name)):
            home = importlib.import_module(target[0])
            self._undo.setdefault(name, partial(setattr, home, target[1], getattr(home, target[1])))
            setattr(home, target[1], value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        """This is how unittest.mock takes a patch back."""
        self._undo.pop(name, partial(super().__delattr__, name))()

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.__all__]


class _MovedLoader:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _Loader:
    """The ordinary loader, and then the old names."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        vars(module).setdefault("__getattr__", partial(_old_name, module))
        if module.__name__ == f"{PREFIX}devices.records":
            reading_fields.add_to(module.Reading)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        if not name.startswith(PREFIX) or name.startswith(f"{PREFIX}_"):
            return None
        spec: Any = PathFinder.find_spec(name, path)
        if spec is None:
            loader: Any = _MovedLoader()
            return ModuleSpec(name, loader) if _lookup().has_moved(name.removeprefix(PREFIX)) else None
        if spec.submodule_search_locations is None:
            spec.loader = _Loader(spec.loader)
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
