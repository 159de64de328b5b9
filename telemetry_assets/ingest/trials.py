"""Which trial a file belongs to, and what a trial's name says about it."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import polars as pl

from telemetry_assets.schemas.table import encode_labels
from telemetry_assets.schemas.tables import TRIALS
from telemetry_assets.settings import Settings

MAIN = "main"

_ARCHIVE = re.compile(r"\.(zip|tgz|tar(\.\w+)?)$", re.IGNORECASE)
_REPLICAS = re.compile(r"(?P<workload>.+)_r(?P<replicas>\d+)(?:[_-](?:run|rep|trial)?\d+)*")
_REPEAT = re.compile(r"(?P<workload>.+)_\d+")
_PAIR = re.compile(r"(?:^|[,; _])\s*([A-Za-z][^=,; ]*)=([^=,; ]+?)(?=[,; ]|_[A-Za-z][A-Za-z0-9]*=|$)")
_COUNTING_WORDS = frozenset({"run", "rep", "trial", "repeat", "test", "exp", "experiment", "part"})


def _numbered(folder: str) -> re.Match[str] | None:
    return _REPLICAS.fullmatch(folder) or _REPEAT.fullmatch(folder)


def folder_labels(trial: str) -> dict[str, str]:
    labels: dict[str, str] = {}
    for part in trial.split("/"):
        if "=" in part:
            labels |= dict(_PAIR.findall(part))
        elif (match := _numbered(part)) and match["workload"].casefold() not in _COUNTING_WORDS:
            labels |= match.groupdict()
    return labels


def _folders(files: Sequence[str]) -> dict[str, list[str]]:
    """Each file's folders. An archive stands for what it holds, without the one folder that wraps it all."""
    inside: dict[tuple[str, ...], dict[str, list[str]]] = {}
    folders = {}
    for file in files:
        parts = file.split("/")[:-1]
        at = next((index for index, part in enumerate(parts) if _ARCHIVE.search(part)), None)
        if at is None:
            folders[file] = parts
        else:
            inside.setdefault(tuple(parts[: at + 1]), {})[file] = parts[at + 1 :]
    for (*outer, archive), members in inside.items():
        tops = {parts[0] if parts else None for parts in members.values()}
        own_name = _ARCHIVE.sub("", archive)
        wrapped = len(tops) == 1 and None not in tops
        top = str(tops.pop()) if wrapped else own_name
        alone = len(inside) == 1 and not folders
        # Among other input, an archive that is a packed folder or is named as a trial is that folder.
        kept = [top] if not alone and (wrapped or folder_labels(own_name)) else []
        folders |= {file: [*outer, *kept, *parts[wrapped:]] for file, parts in members.items()}
    return folders


def trials_of(files: Sequence[str], settings: Settings) -> dict[str, str]:
    """A trial is the first folder, down to the last one below it whose name gives labels."""
    trials = {}
    for file, folders in _folders(files).items():
        depth = max(
            (index + 1 for index, part in enumerate(folders) if "=" in part or _numbered(part)), default=1
        )
        trials[file] = "/".join(folders[:depth]) if folders and settings.trials == "folders" else MAIN
    return trials


def trial_table(
    stated: Mapping[str, Mapping[str, str]], extents: pl.DataFrame, settings: Settings
) -> pl.DataFrame:
    """Labels come from the folder's name, then from what its files state, then from the settings."""
    times = extents.group_by("trial").agg(pl.col("start").min(), pl.col("stop").max())
    extent = {trial: (start, stop) for trial, start, stop in times.iter_rows()}
    rows = []
    for trial, in_files in stated.items():
        labels = folder_labels(trial) | dict(in_files)
        for pattern, given in settings.labels.items():
            labels |= given if pattern == trial or fnmatchcase(trial, pattern) else {}
        start, stop = extent.get(trial, (None, None))
        replicas = labels.get("replicas", "")
        rows.append(
            {
                "trial": trial,
                "workload": labels.get("workload"),
                "replicas": int(replicas) if re.fullmatch(r"[0-9]{1,9}", replicas) else None,
                "labels": encode_labels(labels),
                "start": start,
                "stop": stop,
                "seconds": (stop - start).total_seconds() if start and stop else None,
                "simulated": settings.simulated or labels.get("simulated") == "true",
            }
        )
    return TRIALS.from_rows(rows)
