"""Reads the name and labels out of `name{label="value"}`, wherever a series is spelt that way."""

import json
import re

_SELECTOR = re.compile(r"(?P<name>[^{}\"]*+)\{(?P<labels>.*)\}", re.DOTALL)
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_PAIR = re.compile(
    rf"\s*+(?P<label>{_QUOTED}|[^\s=,\"]++)\s*+(?:=\s*+(?P<value>{_QUOTED}|[^,\"]*+))?\s*+(?:,\s*+|\Z)",
    re.DOTALL,
)
_ESCAPE = re.compile(r'\\([\\"n])')


def _unquoted(text: str) -> str:
    if not text.startswith('"'):
        return text.strip()
    text = text[1:-1]
    return _ESCAPE.sub(lambda match: "\n" if match[1] == "n" else match[1], text) if "\\" in text else text


def parse_selector(text: str) -> tuple[str, dict[str, str]] | None:
    """The name, which may be empty, and the labels. None if the text has no well-formed braces."""
    match = _SELECTOR.fullmatch(text.strip())
    if match is None:
        return None
    name, inside, labels, position = match["name"].strip(), match["labels"].strip(), {}, 0
    while position < len(inside):
        pair = _PAIR.match(inside, position)
        # A name with unusual characters stands in quotes inside the braces.
        if pair is None or (pair["value"] is None and not pair["label"].startswith('"')):
            return None
        if pair["value"] is None:
            name = _unquoted(pair["label"])
        else:
            labels[_unquoted(pair["label"])] = _unquoted(pair["value"])
        position = pair.end()
    own_name = labels.pop("__name__", "")
    return name or own_name, labels


def parse_label_set(text: str) -> dict[str, str] | None:
    """The labels in one cell: a JSON object, `{a="b"}`, or `a=b,c=d`."""
    try:
        labels = json.loads(text.replace("'", '"') if text.startswith("{'") else text)
    except (ValueError, RecursionError):
        labels = None
    if isinstance(labels, dict):
        return {label: str(value) for label, value in labels.items() if value is not None}
    selector = parse_selector(text if text.endswith("}") else "{" + text.replace(";", ",") + "}")
    return selector[1] | ({"__name__": selector[0]} if selector[0] else {}) if selector else None
