"""Where each experiment's files are, and whether they have changed. No file's content is read here."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from upath import UPath

from telemetry_assets.errors import DamagedError, UsageError
from telemetry_assets.settings import Settings
from telemetry_assets.settings.loading import merged, normalize_keys, parse_toml, validated
from telemetry_assets.settings.profiles import Profile
from telemetry_assets.storage import files
from telemetry_assets.storage.extensions import ALL_EXTENSIONS
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.layout import RECORDS_FOLDER, TABLE_FILE, checked_name, safe_name

SETTINGS_FILE = "experiment.toml"

_IN_TRANSIT = (".part", ".partial", ".crdownload", ".tmp", ".swp", "~")


class Listed(NamedTuple):
    """`version` changes when the file is written; `touched` also when its times are then set back."""

    name: str
    size: int
    version: str
    touched: int = 0


@dataclass(frozen=True)
class Input:
    """An experiment's file or folder, and the settings given with it on the command line."""

    name: str
    path: UPath
    settings: dict[str, Any] = field(default_factory=dict)
    landed: bool = False

    def locate(self, listed: list[Listed]) -> dict[str, UPath]:
        in_folder = self.path.is_dir()
        return {file.name: self.path / file.name if in_folder else self.path for file in listed}


def default_name(path: UPath | Path) -> str:
    return safe_name(path.name if path.is_dir() else ALL_EXTENSIONS.sub("", path.name))


@dataclass(frozen=True)
class Registration:
    """The source that a name belongs to: an `entry` of `landing/`, so that a home can move, or a `path`."""

    entry: str | None = None
    path: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)


def _registration_file(home: Home, name: str) -> UPath:
    return home.tables / RECORDS_FOLDER / checked_name(name) / "input.json"


def registration(home: Home, name: str) -> Registration:
    try:
        return Registration(**files.read_json(_registration_file(home, name)) or {})
    except (DamagedError, TypeError):
        return Registration(path=f"an unknown source ({_registration_file(home, name)} is damaged)")


def _has_results(home: Home, name: str) -> bool:
    return (home.tables / "raw_scrapes" / name / TABLE_FILE).exists()


def _same_place(first: object, second: object) -> bool:
    return os.path.realpath(str(first)) == os.path.realpath(str(second))


def _entries(home: Home) -> list[UPath]:
    """What `landing/` holds that may be an experiment, folders first."""
    entries = [
        entry
        for entry in files.children(home.landing)
        if not entry.name.casefold().startswith((".", "~$", "__macosx", "readme", "thumbs.db"))
        and not entry.name.endswith(_IN_TRANSIT)
    ]
    return sorted(entries, key=lambda entry: entry.is_file())


def _name_entries(home: Home) -> tuple[dict[str, UPath], list[UPath]]:
    """The entries of `landing/` by experiment name, and those whose name belongs to a source outside it."""
    if not (entries := _entries(home)):
        return {}, []
    owners = {name: registration(home, name) for name in _stored_names(home)}
    kept = {owner.entry: name for name, owner in owners.items() if owner.entry}
    elsewhere = {name for name, owner in owners.items() if owner.path}
    named, refused = {kept[entry.name]: entry for entry in entries if entry.name in kept}, []
    taken = {*kept.values(), *elsewhere}
    for entry in (entry for entry in entries if entry.name not in kept):
        if (wanted := default_name(entry)) in elsewhere:
            refused.append(entry)
            continue
        choices = chain([wanted, safe_name(entry.name)], (f"{wanted[:40]}-{n}" for n in count(2)))
        taken.add(name := next(choice for choice in choices if choice not in taken))
        named[name] = entry
    return named, refused


def in_landing(home: Home) -> dict[str, UPath]:
    """What `landing/` holds, by experiment name. An entry keeps the name under which it first ran."""
    return _name_entries(home)[0]


def refusals(home: Home) -> list[str]:
    """A sentence for each entry of `landing/` that is not run, because its name is taken."""
    return [
        f"{entry} is not run, because the experiment {default_name(entry)!r} is from "
        f"{registration(home, default_name(entry)).path}. "
        "Rename it, or give it to `telemetry run` with --name or --replace."
        for entry in _name_entries(home)[1]
    ]


def name_for(home: Home, path: UPath) -> str:
    """The name that a file or folder gets when none is given."""
    landed = in_landing(home) if _same_place(path.parent, home.landing) else {}
    return next((name for name, entry in landed.items() if entry.name == path.name), default_name(path))


def require_free(home: Home, name: str, path: UPath, replace: bool = False) -> None:
    """Refuse a name that belongs to another source, unless its results may be replaced."""
    landed = in_landing(home).get(checked_name(name))
    if landed is not None and not _same_place(landed, path):
        raise UsageError(
            f"{landed} is already the experiment {name!r}. Choose another --name, "
            "or move it out of the landing folder and use --replace."
        )
    owner = registration(home, name)
    earlier = owner.path or (landed if owner.entry is None else home.landing / owner.entry)
    if not replace and _has_results(home, name) and not (earlier and _same_place(earlier, path)):
        raise UsageError(
            f"The experiment {name!r} holds the results of {earlier or 'an entry of the landing folder'}. "
            "Use --name to keep both, or --replace to replace them."
        )


def register(home: Home, name: str, path: UPath, settings: dict[str, Any], replace: bool = False) -> None:
    """Give a name to a source, and remember the settings that came with it."""
    require_free(home, name, path, replace)
    landed = in_landing(home)
    entry = landed.get(name)
    # An entry that was refused for its name lands under the one that it is given.
    if entry is None and path in _name_entries(home)[1]:
        entry = path
    owner = Registration(entry.name if entry else None, None if entry else str(path), settings)
    files.write_json(_registration_file(home, name), asdict(owner))


def find(home: Home, name: str, landing: dict[str, UPath] | None = None) -> Input | None:
    """An experiment's input, which may no longer exist; None if it was never registered nor is in landing."""
    owner = registration(home, name)
    if owner.path:
        return Input(name, UPath(owner.path), owner.settings)
    path = home.landing / owner.entry if owner.entry else None
    path = path or (in_landing(home) if landing is None else landing).get(name)
    return None if path is None else Input(name, path, owner.settings, landed=True)


def _stored_names(home: Home) -> list[str]:
    folders = files.children(home.tables / RECORDS_FOLDER)
    return [folder.name for folder in folders if folder.name == safe_name(folder.name)]


def names(home: Home) -> list[str]:
    return sorted({*in_landing(home), *_stored_names(home)})


def describe(name: str, path: str | Path) -> Listed:
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path a file doubles the cost of a sensor tick
    except OSError:
        return Listed(name, 0, "unreadable")
    return Listed(name, status.st_size, str(status.st_mtime_ns), status.st_ctime_ns)


def _walk(folder: str, prefix: str, seen: set[tuple[int, int]]) -> Iterator[Listed]:
    try:
        status = os.stat(folder)  # noqa: PTH116
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield Listed(prefix.rstrip("/"), 0, "unreadable")
        return
    if (status.st_dev, status.st_ino) in seen:
        return
    seen.add((status.st_dev, status.st_ino))
    for entry in entries:
        if entry.is_dir():
            if not entry.name.startswith("."):
                yield from _walk(entry.path, f"{prefix}{entry.name}/", seen)
        elif entry.is_file() or not Path(entry.path).exists():  # Reading a pipe or a device would never end.
            yield describe(prefix + entry.name, entry.path)


def list_files(home: Home, source: Input) -> list[Listed]:
    """Every file of an input. The home's own output is left out, should it lie inside."""
    path = source.path
    if not files.is_local(path):
        found = path.fs.find(path.path, detail=True)
        return [
            Listed(key.removeprefix(path.path).strip("/") or path.name, info["size"], str(info.get("ETag")))
            for key, info in sorted(found.items())
            if not key.endswith("/")
        ]
    try:
        mode = path.stat().st_mode
    except OSError:
        return []
    if not stat.S_ISDIR(mode):
        return [describe(path.name, path.path)] if stat.S_ISREG(mode) else []
    own = [home.root / folder for folder in ("warehouse", "reports", "dagster", "cache", "locks")]
    inside = home.root.is_relative_to(path.path)
    seen = {
        (s.st_dev, s.st_ino)
        for s in (p.stat() for p in (home.root, *own) if inside and p.exists() and str(p) != path.path)
    }
    return list(_walk(path.path, "", seen))


def fingerprint(home: Home, source: Input, listed: list[Listed]) -> str:
    """Stands for an experiment's files and settings. A file manager's dot-files do not count."""
    versions = [file[:3] for file in listed if not _is_hidden(file)]
    facts = [versions, source.settings, home.config.defaults, *home.profiles.values()]
    content = json.dumps(facts, sort_keys=True, default=str)
    return hashlib.sha256(content.encode()).hexdigest()[:20]


def files_digest(listed: list[Listed]) -> str:
    """Stands for the data files alone."""
    data = [file[:3] for file in listed if not _is_hidden(file) and file.name != SETTINGS_FILE]
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:20]


def last_touched(listed: list[Listed]) -> int:
    return max(
        (file.touched for file in listed if not _is_hidden(file) and file.name != SETTINGS_FILE), default=0
    )


def _is_hidden(file: Listed) -> bool:
    return file.name.rpartition("/")[2].startswith(".")


def folder_settings(source: Input) -> dict[str, Any]:
    """What a folder's `experiment.toml` holds."""
    path = source.path / SETTINGS_FILE
    content = files.read_bytes(path)
    return {} if content is None else parse_toml(content, str(path))


def layered_settings(home: Home, own: Mapping[str, Any], given: Mapping[str, Any], where: str) -> Settings:
    """The home's defaults, under the experiment's own settings, under those given with a run."""
    layers = merged(*(normalize_keys(Settings, layer) for layer in (home.config.defaults, own, given)))
    # A profile's regular expressions could stall a run, so an experiment's files cannot bring one.
    if layers.get("profiles"):
        raise UsageError(
            f"{where}: profiles is not a setting. Save each profile in {home.root / 'profiles'}."
        )
    profiles = {
        Path(path).stem: validated(Profile, parse_toml(content, path), path)
        for path, content in home.profiles.items()
    }
    return validated(Settings, layers | {"profiles": profiles}, where)
