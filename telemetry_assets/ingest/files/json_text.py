"""JSON as people save it: cut off, several documents in a row, or with Python's NaN."""

import json
import re
from typing import Any

from telemetry_assets.errors import UnreadableError

# Comments and a code fence above the JSON.
_ABOVE = r"(?:\s*(?:```|//|#).*\n)*"
_BETWEEN = re.compile(_ABOVE + r"[\s,]*")
_DECODER = json.JSONDecoder()


def starts_like_json(head: str) -> bool:
    return re.match(_ABOVE + r'\s*(\{\s*["}]|\[\s*[\[\]{])', head) is not None


def too_deep(limit: int) -> UnreadableError:
    return UnreadableError(
        f"It is nested deeper than {limit} levels. If that is right, raise limits.nesting."
    )


def refuse_deep(value: Any, limit: int) -> None:
    level = [value]
    for _ in range(limit):
        inside = (
            each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)
        )
        if not (level := [item for items in inside for item in items if type(item) in (dict, list)]):
            return
    raise too_deep(limit)


def whole_values(text: str, limit: int, in_array: bool = False) -> tuple[list[Any], str | None]:
    """The whole values that follow one another, up to the end of the text or of their array.

    If the text is cut off, the second result is the unfinished value, up to its last closing bracket.
    """
    end = max(text.rfind("]"), text.rfind("}")) + 1
    rest = "" if text[end:].strip(" \t\r\n\0\x1a`%") else None
    text, position = text[:end], 0
    values: list[Any] = []
    while (between := _BETWEEN.match(text, position)) and (start := between.end()) < end:
        if in_array and text[start] == "]":
            break
        try:
            value, position = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise too_deep(limit) from None
        except json.JSONDecodeError as error:
            if error.pos == end or error.msg.startswith("Unterminated string"):
                return values, text[start:]
            cause = f"The JSON is broken at line {error.lineno}, column {error.colno}: {error.msg.lower()}."
            raise UnreadableError(f"{cause} Export it again.") from error
        except ValueError as error:
            raise UnreadableError("The JSON holds a value that cannot be read. Export it again.") from error
        refuse_deep(value, limit)
        values.append(value)
    return values, rest


def whole_items(unfinished: str, opening: str, limit: int) -> list[Any]:
    """The whole items of an array that is cut off. `opening` is a pattern that ends with its bracket."""
    found = re.search(opening, unfinished)
    return whole_values(unfinished[found.end() :], limit, in_array=True)[0] if found else []
