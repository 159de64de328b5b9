"""The version of a piece of code: a digest of its files and of all that they import from this package.

Files are scanned as text and never imported, so that `telemetry list` stays quick.
"""

import hashlib
import re
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"^\s*from (telemetry_assets[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _files(module: str) -> tuple[Path, ...]:
    """A module's file or, for a package, everything in it, data files included."""
    place = _PACKAGE.parent.joinpath(*module.split("."))
    if place.is_dir():
        return tuple(path for path in place.rglob("[!.]*.*") if "__pycache__" not in path.parts)
    return (file,) if (file := place.with_suffix(".py")).exists() else ()


@cache
def _scan(file: Path) -> tuple[str, frozenset[Path]]:
    """A file's digest, and the files that it imports."""
    content = file.read_bytes()
    imported: set[Path] = set()
    for module, names in _IMPORT.findall(content) if file.suffix == ".py" else ():
        for name in re.findall(rb"(\w+)(?: as \w+)?", names.partition(b"#")[0]):
            imported.update(_files(f"{module.decode()}.{name.decode()}") or _files(module.decode()))
    return hashlib.sha256(content).hexdigest(), frozenset(imported)


@cache
def code_version(module: str) -> str:
    found: set[Path] = set()
    pending = set(_files(module))
    while pending:
        found |= pending
        pending = {other for file in pending for other in _scan(file)[1]} - found
    return hashlib.sha256("".join(sorted(_scan(file)[0] for file in found)).encode()).hexdigest()[:12]
