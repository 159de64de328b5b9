"""From what people type to validated settings, with messages that name the key and the cure."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from telemetry_assets.errors import UsageError

Model = TypeVar("Model", bound=BaseModel)

_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "„": '"', "‘": "'", "’": "'", "\u00a0": " ", "\u200b": ""})
_ASSIGNMENT = re.compile(r"""^(\s*(?:"[^"]*"|[\w.\- ])+?)\s*[=:]\s*(.*?)\s*$""")
_MOST_REPAIRS = 200


def _decode(content: bytes) -> str:
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def _repaired(line: str) -> str:
    """Mend a line that a word processor restyled, or whose value lacks its quotes."""
    if (plain := line.translate(_TYPOGRAPHY)) != line:
        return plain
    if not (match := _ASSIGNMENT.match(line)):
        return line
    key, value = match[1], re.sub(r"\s+#.*", "", match[2])
    if value and not re.search(r"""["'\[\]{}\\]""", value) and isinstance(_value(value), str):
        value = f'"{value}"'
    return f"{key} = {value}"


def parse_toml(content: bytes, where: str) -> dict[str, Any]:
    lines = re.split(r"\r\n|\r|\n", _decode(content))
    for _ in range(_MOST_REPAIRS):
        try:
            return tomllib.loads("\n".join(lines) + "\n")
        except RecursionError:
            break
        except tomllib.TOMLDecodeError as error:
            place = re.search(r"at line (\d+)", str(error))
            index = int(place[1]) - 1 if place else len(lines) - 1
            if (repaired := _repaired(lines[index])) == lines[index]:
                raise UsageError(
                    f'{where} is not valid TOML: {error}. Write settings as key = "value".'
                ) from None
            lines[index] = repaired
    raise UsageError(f'{where} is not valid TOML. Write settings as key = "value".')


def _value(spelling: str) -> Any:
    try:
        return tomllib.loads(f"value = {spelling}")["value"]
    except tomllib.TOMLDecodeError:
        return spelling.strip()


def parse_assignment(assignment: str) -> dict[str, Any]:
    """`grid.step=30s` as nested tables."""
    key, equals, spelling = assignment.partition("=")
    parts = [quoted or bare.strip() for quoted, bare in re.findall(r'"([^"]+)"|([^."]+)', key.strip())]
    if not equals or not parts:
        raise UsageError(f"--set takes key=value, as in --set grid.step=30s, and got {assignment!r}.")
    nested = _value(spelling)
    for part in reversed(parts):
        nested = {part: nested}
    return nested


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, key by key."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both_tables = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
            result[key] = merged(result[key], value) if both_tables else value
    return result


def section_of(annotation: Any) -> type[BaseModel] | None:
    """The settings class inside a field's type, be it optional, a list or a table of them."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_of, get_args(annotation))), None)


def keys_of(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        if section := section_of(field.annotation):
            yield from keys_of(section, f"{prefix}{name}.")


def normalize_keys(model: type[BaseModel], given: Any) -> Any:
    """Accept `Time-Zone` for `timezone`: our keys in any case and spacing. Users' own keys stay as they are."""
    if isinstance(given, list):
        return [normalize_keys(model, item) for item in given]
    if not isinstance(given, Mapping):
        return given
    names = {name.replace("_", ""): name for name in model.model_fields}
    result = {}
    for key, value in given.items():
        name = names.get(re.sub(r"[\s_-]", "", key).casefold(), key)
        annotation = model.model_fields[name].annotation if name in model.model_fields else None
        section = section_of(annotation)
        if section and get_origin(annotation) is dict and isinstance(value, Mapping):
            value = {own: normalize_keys(section, item) for own, item in value.items()}
        elif section:
            value = normalize_keys(section, value)
        result[name] = value
    return result


def _complaint(model: type[BaseModel], error: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in error["loc"] if isinstance(part, str))
    if error["type"] != "extra_forbidden":
        return f"{key}: {error['msg'].removeprefix('Value error, ')}".removeprefix(": ").rstrip(".") + "."
    if isinstance(error["input"], Mapping) and error["input"]:
        key += f".{next(iter(error['input']))}"
    known = list(keys_of(model))
    same_leaf = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = difflib.get_close_matches(key, same_leaf or known, n=1, cutoff=0)
    return f'unknown setting "{key}". Did you mean "{nearest[0]}"?'


def validated(model: type[Model], given: Mapping[str, Any], where: str) -> Model:
    try:
        return model.model_validate(normalize_keys(model, given))
    except ValidationError as error:
        raise UsageError(
            f"{where}: " + " ".join(_complaint(model, each) for each in error.errors())
        ) from None
