"""Files that are not telemetry. One that may hold readings is skipped with a warning, never ignored."""

import re
from typing import Literal, NamedTuple

from telemetry_assets.storage.extensions import DATA_EXTENSION

_SYSTEM = re.compile(
    r"__macosx|__pycache__|thumbs\.db|desktop\.ini|icon\r|_success|\$recycle\.bin|\..*|~\$.*"
)
_BACKUP = re.compile(r".*(~|\.swp|:zone\.identifier)")
_UNFINISHED = re.compile(r"(.*)\.(part|partial|filepart|crdownload)")
_LEGAL = r"licen[sc]e|copying|notice|changelog|citation|authors"
_ABOUT = re.compile(rf"read[ _-]?me([ ._-].*)?|({_LEGAL})(\.(txt|md|rst|cff|bib))?")
_OTHER_MATTER = re.compile(
    r".*\.(md|rst|pdf|docx?|pptx?|rtf|tex|html?|png|jpe?g|gif|svg|webp|mp4|py|pyc|ipynb|r|rmd|sh|bat|ps1|c|h|cpp"
    r"|sbatch|slurm|toml|ini|cfg|conf|lock|md5|sha1|sha256|url|lnk)"
    r"|makefile|dockerfile|(md5|sha\d+)sums?(\.txt)?|requirements\.txt"
    r"|(.*[ _-])?(notes?|todo|about|description)([ _-][^.]*)?(\.txt)?"
    r"|(licen[sc]e|copying)[._-](mit|apache|bsd|[al]?gpl|lesser|cc)[\w.-]*"
)


class Left(NamedTuple):
    """A file or member that no reader gets. A `skipped` one may hold readings, and an `ignored` one does not."""

    name: str
    status: Literal["skipped", "ignored"]
    reason: str


def excluded_by_name(name: str, path: str) -> Left | None:
    """A file that is left unopened, going by its `path` in its folder or archive."""
    *_, base = parts = path.casefold().split("/")
    if any(_SYSTEM.fullmatch(part) for part in parts):
        return Left(name, "ignored", "A hidden or system file.")
    if _BACKUP.fullmatch(base):
        return Left(name, "ignored", "A backup.")
    if unfinished := _UNFINISHED.fullmatch(base):
        reason = "It is an unfinished download or copy. Finish it, or delete it."
        return unread(name, reason, unfinished[1])
    if _ABOUT.fullmatch(base) and not DATA_EXTENSION.search(base):
        return Left(name, "ignored", "Documentation, not telemetry.")
    return None


def unread(name: str, reason: str, named_like: str | None = None) -> Left:
    """A file that could not be read, which is a loss unless its name says that it is not telemetry."""
    if is_other_matter(named_like or name):
        return Left(name, "ignored", "Not telemetry.")
    return Left(name, "skipped", reason)


def is_other_matter(path: str) -> bool:
    """Whether a file is named like a note, a script or a picture."""
    base = re.split(r"/|\.xlsx#", path.casefold())[-1]
    return bool(_OTHER_MATTER.fullmatch(base) or _ABOUT.fullmatch(base)) and not DATA_EXTENSION.search(base)
