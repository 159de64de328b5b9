"""Cleans up text that is already UTF-8."""

import re
import unicodedata

import numpy as np

_BLOCK_BYTES = 2**22
# Terminal colours, and byte-order marks, which joined files also have in the middle.
_INVISIBLE = re.compile("\x1b\\[[\\d;]*m|\ufeff")
# No-break spaces, and full-width digits and letters.
_LOOKALIKE = re.compile("[\u00a0\u202f\u2009\uff10-\uff19\uff21-\uff3a\uff41-\uff5a]")


def occurrences(data: bytes, character: str) -> int:
    """Many times faster than `bytes.count`."""
    codes = np.frombuffer(data, np.uint8)
    blocks = (codes[start : start + _BLOCK_BYTES] for start in range(0, len(codes), _BLOCK_BYTES))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


def with_plain_line_ends(data: bytes) -> bytes:
    if b"\r" not in data:
        return data
    # Writing CRLF through a text-mode file on Windows doubles the return.
    return data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def normalized(data: bytes) -> bytes:
    """Text that looks the same is made the same, so that one host does not become two."""
    if data.isascii() and b"\x1b" not in data:
        return data
    text = _INVISIBLE.sub("", data.decode(errors="replace"))
    text = _LOOKALIKE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return unicodedata.normalize("NFC", text).encode()
