"""From what people type to validated settings, with messages that name the key and the fix."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from telemetry_assets.encoding import encoding_of
from telemetry_assets.errors import UnreadableError, UsageError

Model = TypeVar("Model", bound=BaseModel)


def parse_toml(content: bytes, where: str) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode(encoding_of(content)).removeprefix("\ufeff"))
    except (ValueError, RecursionError, UnreadableError) as error:
        raise UsageError(f"{where} is not valid TOML: {str(error).rstrip('.')}.") from None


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


def _error_message(model: type[BaseModel], error: Mapping[str, Any]) -> str:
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
            f"{where}: " + " ".join(_error_message(model, each) for each in error.errors())
        ) from None
