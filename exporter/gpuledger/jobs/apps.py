"""A job's application name: the program, or an interpreter's script or module. Never an argument."""

import os
import re
from typing import NamedTuple

from gpuledger.common.text import label
from gpuledger.jobs.procfs import Procfs, Status

_MAX_ANCESTORS = 4


class _Interpreter(NamedTuple):
    name: str
    inline_code: str
    """Options after which there is no script."""
    takes_value: str
    no_value: str


_PYTHON = _Interpreter(
    r"i?python[\d.]*[dt]?|pypy[\d.]*", r"-[a-zA-Z]*c.*", r"-[a-zA-Z]*[WX]|--check-hash-based-pycs", r"-[WX].+|-\w+"
)
_SHELL = _Interpreter(r"(ba|da|z|k|t?c|fi)?sh", r"-[a-z]*[cs][a-z]*", r"-[a-z]*[oO]|--rcfile", r"-\w+|--login")
_INTERPRETERS = (
    _PYTHON,
    _SHELL,
    _Interpreter(r"julia", r"-[eE].*|--eval.*|--print.*", r"-[tpJLC]|--threads|--procs", r"--project|-O\d?|-[qi]"),
    _Interpreter(r"Rscript|perl|ruby|node|lua(jit)?", r"-\w*[eE].*|--eval.*|-p", r"-[Ir]", r"--vanilla|-w"),
    _Interpreter(r"java", r"", r"-cp|-classpath", r"-jar|-[XD].+"),
)


def is_shell(name: str) -> bool:
    return re.fullmatch(_SHELL.name, name.lstrip("-")) is not None


def split_command(argv: tuple[str, ...]) -> tuple[str, str | None]:
    """The program's name, and its script: "" where it has none, None where it is no interpreter."""
    # A program that rewrites its title puts its whole command line into the first word.
    words = argv[0].split() if len(argv) == 1 else [*argv[0].split()[:1], *argv[1:]]
    program = os.path.basename(words[0]).lstrip("-").rstrip(":") if words else ""
    interpreter = next((i for i in _INTERPRETERS if re.fullmatch(i.name, program)), None)
    if interpreter is None:
        return program, None
    rest = iter(words[1:])
    for word in rest:
        if not word.startswith("-"):
            return program, os.path.basename(word.rstrip("/"))
        if interpreter is _PYTHON and (module := re.fullmatch(r"-[bBdEiIOPqsSuv]*m(.*)", word)):
            return program, module[1] or next(rest, "")
        if re.fullmatch(interpreter.takes_value, word):
            next(rest, None)
        elif re.fullmatch(interpreter.inline_code, word) and not re.fullmatch(r"-[WX].+", word):
            break
        elif not (re.fullmatch(interpreter.no_value, word) or re.fullmatch(r"--[\w-]+=.*", word)):
            break  # an unknown option: the next word may be its value
    return program, ""


def app_name(procfs: Procfs, process: Status) -> str:
    """A worker started with `python -c`, as multiprocessing does, is named after its parent."""
    argv = procfs.details(process).argv
    if not argv:
        return label((process.name.split() or [""])[0])
    program, script = split_command(argv)
    for _ in range(_MAX_ANCESTORS):
        parent = procfs.status(process.parent) if script == "" else None
        if parent is None or parent.uid != process.uid or not (argv := procfs.details(parent).argv):
            break
        parents_program, parents_script = split_command(argv)
        if parents_program != program:
            break
        process, script = parent, parents_script
    return label(script or program)
