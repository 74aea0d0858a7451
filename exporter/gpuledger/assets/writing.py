"""Writes the files into a folder where an earlier run, and the site itself, may have left theirs."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from gpuledger.common.errors import Problem

RECORD = ".written.json"
"""It has a digest of each file as it was last written."""
_RECORD_OF_0_1 = Path(__file__).with_name("written_by_0_1.json")
"""That version kept none. Its rules and dashboards depend on site.yml, so edits to them cannot be told."""
_THE_SITES_OWN = "alerts/site.yml"


def write(directory: Path, files: dict[str, str], force: bool = False) -> Iterator[str]:
    """Yields a sentence for each file that the site has edited. None of its edits is lost."""
    try:
        record = directory / RECORD
        written = _digests(record if record.exists() else _RECORD_OF_0_1)
        for name, text in files.items():
            if name != _THE_SITES_OWN or not (directory / name).exists():
                yield from _replace(directory / name, text.encode(), written.get(name), name, force)
        _put(record, json.dumps({name: _digest(text.encode()) for name, text in files.items()}, indent=1).encode())
    except OSError as error:
        raise Problem(f"cannot write {error.filename or directory}: {error.strerror}") from error


def _digests(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise Problem(f"{path} is damaged: delete it, and run this again") from error


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _replace(path: Path, data: bytes, last_digest: str | None, name: str, force: bool) -> Iterator[str]:
    """Files in deploy/ are there to be adapted. The others follow site.yml, and so have to be replaced."""
    present, is_adaptable = path.read_bytes() if path.exists() else data, name.startswith("deploy/")
    is_edited = present != data and (_digest(present) != last_digest if last_digest else is_adaptable)
    new, old = (path.with_name(f"{path.name}.{ending}") for ending in ("new", "old"))
    if is_edited and is_adaptable and not force:
        _put(new, data)
        yield f"{path} has your edits, and stays as it is. This version's is {new.name}, and --force takes that"
        return
    if is_edited:
        _put(old, present)
        yield f"{path} had your edits, and was replaced. They are in {old.name}"
    _put(path, data)
    new.unlink(missing_ok=True)


def _put(path: Path, data: bytes) -> None:
    """An unchanged file keeps its time, by which configuration tools see that nothing has changed."""
    if not path.exists() or path.read_bytes() != data:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    if data.startswith(b"#!"):
        path.chmod(0o755)
