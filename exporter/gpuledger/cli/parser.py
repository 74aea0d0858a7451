"""The parser of every command. It refuses in one line what argparse would drop or pass on."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from gpuledger.common.text import printable

_OVERRIDABLE = ("--since", "--until", "--timezone", "--exporter", "--sent-file")
"""An alias or a unit file gives these a default, and the last one counts."""
_OVERRIDING_COMMANDS = ("serve", "doctor")
"""So it does for all their flags, since the service adds a site's flags to its own."""
_PATHS = ("FILE", "DIR", "KEYFILE", "PATH", "-- COMMAND")
"""Values of these kinds are any bytes."""


class _Store(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        given = vars(namespace).setdefault("_given", {})
        may_override = option_string in _OVERRIDABLE or parser.prog.endswith(_OVERRIDING_COMMANDS)
        if given.setdefault(self.dest, values) != values and not may_override:
            parser.error(f"{option_string} takes one value, and is given twice")
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.register("action", None, _Store)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")

    def refuse_undecodable(self, options: argparse.Namespace) -> None:
        """Python keeps a byte that is not UTF-8 as a lone surrogate, which no query or URL can hold."""
        for action in (action for action in self._actions if action.metavar not in _PATHS):
            value = getattr(options, action.dest, None)
            texts: Sequence[object] = value if isinstance(value, list) else [value]
            if any("\ud800" <= c <= "\udfff" for text in texts if isinstance(text, str) for c in text):
                name = action.option_strings[0] if action.option_strings else action.metavar
                self.error(f"{name} is not UTF-8 text: check the encoding of your terminal or script")
