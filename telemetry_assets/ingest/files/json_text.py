"""JSON as people save it: too deep, cut off, several documents in a row, or with Python's NaN."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from telemetry_assets.errors import UnreadableError

_CLOSERS = {ord("["): b"]", ord("{"): b"}"}
_STEP = np.zeros(256, np.int8)
_STEP[[ord("["), ord("{")]], _STEP[[ord("]"), ord("}")]] = 1, -1
# Comments and a code fence above the JSON.
_ABOVE = r"(?:\s*(?:```|//|#).*\n)*"
_BLOCK_BYTES = 2**20


def starts_like_json(head: str) -> bool:
    return re.match(_ABOVE + r'\s*(\{\s*["}]|\[\s*[\[\]{])', head) is not None


def too_deep(limit: int) -> UnreadableError:
    return UnreadableError(
        f"The JSON nests deeper than {limit} levels. If that is right, raise limits.nesting."
    )


def _brackets(data: bytes) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Block by block, the position of each bracket outside a string, and the depth after it."""
    codes = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    depth, in_string = 0, False
    for start in range(0, len(codes), _BLOCK_BYTES):
        block = codes[start : start + _BLOCK_BYTES]
        quoted = np.logical_xor.accumulate(block == ord('"')) ^ in_string
        places = np.flatnonzero((_STEP[block] != 0) & ~quoted)
        in_string = bool(quoted[-1])
        if len(places):
            depths = depth + np.cumsum(_STEP[block[places]], dtype=np.int64)
            depth = int(depths[-1])
            yield start + places, depths


def refuse_deep(data: bytes, limit: int) -> None:
    if data.count(b"[") + data.count(b"{") > limit and any(
        depths.max() > limit for _, depths in _brackets(data)
    ):
        raise too_deep(limit)


def documents(data: bytes, limit: int) -> tuple[list[bytes], bool]:
    """Split documents that follow one another, and say whether the last was cut off.

    One that was cut off is closed after its last whole array or object.
    """
    data = re.sub(_ABOVE.encode(), b"", data, count=1)
    found, start, end = [], 0, 0
    opened: dict[int, int] = {}
    still_open: list[int] = []
    for places, depths in _brackets(data):
        if depths.max() > limit:
            raise too_deep(limit)
        for place in places[depths == 0]:
            found.append(data[start : place + 1].lstrip(b", \t\r\n"))
            start = place + 1
        steps = _STEP[np.frombuffer(data, np.uint8)[places]]
        closings = np.flatnonzero(steps < 0)
        split = closings[-1] + 1 if len(closings) else 0
        opened |= _last_opened(places[:split], depths[:split], steps[:split])
        if split:
            end = places[split - 1] + 1
            still_open = [opened[level] for level in range(depths[split - 1], 0, -1)]
        opened |= _last_opened(places[split:], depths[split:], steps[split:])
    cut = bool(data[start:].strip(b" \t\r\n\0\x1a`%"))
    if cut and end > start:
        found.append(data[start:end] + b"".join(_CLOSERS[data[place]] for place in still_open))
    return found, cut


def _last_opened(places: np.ndarray, depths: np.ndarray, steps: np.ndarray) -> dict[int, int]:
    return dict(zip(depths[steps > 0].tolist(), places[steps > 0].tolist(), strict=True))


def loads(data: bytes) -> Any:
    """Decode one document. The standard library is the fallback, as it takes NaN and names the line."""
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        return json.loads(data)


def decode(data: bytes, limit: int) -> Any:
    refuse_deep(data, limit)
    try:
        return loads(data)
    except json.JSONDecodeError as error:
        cause = f"The JSON is broken at line {error.lineno}, column {error.colno}: {error.msg.lower()}."
        raise UnreadableError(f"{cause} Export it again.") from error
    except ValueError as error:
        raise UnreadableError("The JSON holds a value that cannot be read. Export it again.") from error
