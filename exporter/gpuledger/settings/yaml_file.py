"""Reads a YAML file of settings. A reader returns its key's value, or raises ValueError with what it must be."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from gpuledger.common.errors import Problem
from gpuledger.inputs.durations import seconds

Reader = Callable[[Any], Any]
MAX_FILE_BYTES = 1 << 20
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_CONVERTED = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|false",
    "int": r"0|-?[1-9][0-9]{0,17}",
    "float": r"-?(0|[1-9][0-9]{0,8})\.([0-9]{0,3}[1-9]|0)",
    "merge": r"<<",
}
"""Only what can be written back as it was typed. YAML's own rules make 47113 of `4711_3`, and false of `no`."""


def at_least(least: str) -> Callable[[object], float]:
    def read(value: object) -> float:
        if seconds(value) < seconds(least):
            raise ValueError(f"at least {least}")
        return seconds(value)

    return read


def flag(value: object) -> bool:
    if str(value).lower() not in _FLAGS:
        raise ValueError("true or false")
    return _FLAGS[str(value).lower()]


def text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("text (put it in quotes)")
    return str(value)


def path(value: object) -> str:
    if not (isinstance(value, str) and value.startswith("/")):
        raise ValueError("an absolute path")
    return value


def number(highest: float) -> Reader:
    def read(value: object) -> float:
        if isinstance(value, str) and re.fullmatch(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", value):
            value = float(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= highest:
            raise ValueError(f"a number from 0 to {highest:.10g}, with a decimal point and no unit")
        return value

    return read


def matching(pattern: str, description: str) -> Reader:
    def read(value: object) -> str:
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            raise ValueError(description)
        return value

    return read


def each(reader: Reader) -> Reader:
    """A list, or a single item."""
    return lambda value: tuple(map(reader, value if isinstance(value, list) else [value]))


def read_bytes(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Problem(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_FILE_BYTES:
        raise Problem(f"{path}: larger than 1 MiB, which no settings file needs")
    return content


def read_yaml(path: str) -> dict[Any, Any]:
    return parse_yaml(read_bytes(path), path)


def parse_yaml(content: bytes, path: str) -> dict[Any, Any]:
    """A YAML file of settings, in which no key stands twice."""
    import yaml  # a megabyte that a node without a config file need not spend

    class Loader(yaml.SafeLoader):
        yaml_implicit_resolvers = {}  # noqa: RUF012

        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
            seen = set()
            for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
                if str(key.value) in seen:
                    raise Problem(f"{path}: line {key.start_mark.line + 1} sets {key.value!r} a second time")
                seen.add(str(key.value))
            return super().construct_mapping(node, deep)

    for tag, pattern in _CONVERTED.items():
        Loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})\\Z"), None)
    try:
        settings = yaml.load(content, Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(re.sub(r'in "<byte string>", |:\n.*\n *\^', " ", str(error)).split())
        raise Problem(f"{path}: not valid YAML: {cause}") from error
    if settings is None:
        return {}
    if not isinstance(settings, dict):
        raise Problem(f"{path}: expected lines of the form `key: value`, with a space after the colon")
    return settings


def checked(settings: Mapping[Any, Any], readers: Mapping[str, Reader], where: str) -> dict[str, Any]:
    values = {}
    for key, value in settings.items():
        if key not in readers:
            import difflib

            close = difflib.get_close_matches(str(key).lower(), readers, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(readers)}"
            raise Problem(f"{where}: unknown key {key!r}; {hint}")
        try:
            values[key] = readers[key](value)
        except ValueError as error:
            given = "but it has no value" if value is None else f"not {value!r:.200}"
            raise Problem(f"{where}: {key} must be {error}, {given}") from error
    return values
