"""Saved output of `kubectl get ... -o json` or `-o yaml`: one object, a list, or several of either."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import polars as pl
import yaml

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.files.json_text import starts_like_json, too_deep, whole_items, whole_values
from telemetry_assets.ingest.parsed import RECORDS, REJECTS, Parsed
from telemetry_assets.ingest.readers.kubernetes_objects import reduce_object
from telemetry_assets.ingest.readers.reader import TextReader

_API_VERSION = re.compile(r"""(?:^[ -]*|[{,]\s*)"?apiVersion"?\s*:\s*["']?(?:v1\b|kueue\.x-k8s\.io/)""", re.M)
_OURS = re.compile(r"""kueue\.x-k8s\.io/v1|"?kind"?\s*:\s*["']?(?:Node|NodeList|List)\b""")
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# kubectl writes no aliases. A few serve hand-written files, and many could stand for a huge document.
_MAX_ALIASES = 100
_CUT = "The dump ends in the middle of an object. The whole objects before it were read."


def _accepts(document: Document) -> bool:
    return bool(_API_VERSION.search(document.head) and _OURS.search(document.head))


def _json_documents(document: Document) -> list[Any]:
    limit = document.settings.limits.nesting
    values, unfinished = whole_values(document.data().decode(), limit)
    if unfinished is not None:
        values += whole_items(unfinished, r'\A\[|"items"\s*:\s*\[', limit)
        document.note("complete_input", _CUT)
    return values


def _load_yaml(text: str, document: Document) -> Any:
    depth = aliases = 0
    for event in yaml.parse(text, _YAML_LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > document.settings.limits.nesting:
            raise too_deep(document.settings.limits.nesting)
        if aliases > _MAX_ALIASES:
            raise UnreadableError(f"It has over {_MAX_ALIASES} YAML aliases. Save it again with kubectl.")
    return yaml.load(text, _YAML_LOADER)


def _yaml_parts(text: str) -> Iterator[str]:
    """Dumps appended to one file have no `---` between them, and their keys would replace each other."""
    for part in re.split(r"^(?:---|\.\.\.)(?:[ \t].*)?$", text, flags=re.M):
        starts = [0, *[match.start() for match in re.finditer(r"^apiVersion:", part, re.M)][1:]]
        yield from (part[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True))


def _yaml_documents(document: Document) -> Iterator[Any]:
    for part in _yaml_parts(document.text()):
        # A list states its kind after its items, so one without a kind was cut short.
        if re.search(r"^items:", part, re.M) and not re.search(r"^kind: \S*List\b", part, re.M):
            document.note("complete_input", _CUT)
            part = part[: max(part.rfind("\n- "), 0)]
        try:
            yield _load_yaml(part, document)
        except (yaml.YAMLError, ValueError) as error:
            problem = getattr(error, "problem", None) or "a value cannot be read"
            raise UnreadableError(f"It is not valid YAML: {problem}. Save it again with kubectl.") from None


def _objects(value: Any, kind: str = "") -> Iterator[tuple[str, Any]]:
    """Each object with its kind. The API server's own lists state the kind only once, as in `NodeList`."""
    if isinstance(value, list):
        yield from (pair for item in value for pair in _objects(item, kind))
    elif isinstance(value, dict) and "items" in value:
        yield from _objects(value["items"], str(value.get("kind", "")).removesuffix("List"))
    elif value is not None:
        yield str(value.get("kind") or kind) if isinstance(value, dict) else "", value


def _read(document: Document) -> Iterator[Parsed]:
    values = _json_documents(document) if starts_like_json(document.head) else list(_yaml_documents(document))
    records, rejects = [], []
    for position, (kind, item) in enumerate(_objects(values), start=1):
        try:
            if not kind:
                raise ValueError("it states no kind")
            found = reduce_object(item, kind, document.name)
        except ValueError as error:
            rejects.append((position, f"Unusable Kubernetes object: {error}."))
            continue
        name = f"{found.namespace}/{found.name}" if found.namespace else found.name
        records.append((kind, name, msgspec.json.encode(found).decode(), position))
    yield Parsed(
        records=pl.DataFrame(records, RECORDS, orient="row"),
        rejects=pl.DataFrame(rejects, REJECTS, orient="row"),
    )


READERS = (TextReader("kubectl", _accepts, _read),)
