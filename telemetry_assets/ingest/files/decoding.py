"""Text in any usual encoding and with any line end, as UTF-8 with `\\n`."""

import codecs
import re
import unicodedata

import numpy as np

# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Each block lets go of the interpreter, and a busy thread may keep it for milliseconds.
_BLOCK_BYTES = 2**22
_COLOUR_CODE = re.compile(rb"\x1b\[[\d;]*m")
# No-break spaces, and full-width digits and letters.
_LOOKALIKE = re.compile("[\u00a0\u202f\u2009\uff10-\uff19\uff21-\uff3a\uff41-\uff5a]")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def wide_encoding(start: bytes) -> str | None:
    """The UTF-16 or UTF-32 encoding that a file's first bytes show, with or without a byte-order mark."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[:512:2], start[1:512:2]
    if odd.count(0) > len(odd) / 2 and even.count(0) <= len(even) / 10:
        return "utf-16-le"
    if even.count(0) > len(even) / 2 and odd.count(0) <= len(odd) / 10:
        return "utf-16-be"
    return None


def is_binary(head: str) -> bool:
    start = head[:1024].rstrip("\0") or head[:1024]
    return len(_CONTROL.findall(start)) > len(start) / 20


def occurrences(data: bytes, character: str) -> int:
    """Many times faster than `bytes.count`."""
    codes = np.frombuffer(data, np.uint8)
    blocks = (codes[start : start + _BLOCK_BYTES] for start in range(0, len(codes), _BLOCK_BYTES))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


def with_plain_line_ends(data: bytes) -> bytes:
    if b"\r" not in data:
        return data
    # A doubled return is what writing CRLF through a text-mode file on Windows leaves.
    return data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def as_utf8(data: bytes) -> bytes:
    """Whole lines as UTF-8. A line that is not UTF-8 already is taken for Windows-1252.

    Text that looks the same is made the same, so that one host does not become two.
    """
    if b"\x1b" in data:
        data = _COLOUR_CODE.sub(b"", data)
    if data.isascii():
        return data
    data = data.replace(codecs.BOM_UTF8, b"")
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = "\n".join(map(_decoded_line, data.split(b"\n")))
    text = _LOOKALIKE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return unicodedata.normalize("NFC", text).encode()


def _decoded_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")
