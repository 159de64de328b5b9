"""Slurm's short form for lists of nodes: `gpu[01-03,07],login1`."""

import math
import re
from itertools import product

# More than any machine has, so that one cell cannot fill the memory.
MAX_HOSTS = 200_000

_ITEM = re.compile(r"(?:[^\s,;\[\]]|\[[^\[\]]*\])+")
_BRACKET = re.compile(r"[\[\]]")
_MAX_DIGITS = 9
_RANGE = re.compile(rf"\s*(\d{{1,{_MAX_DIGITS}}})(?:-(\d{{1,{_MAX_DIGITS}}}))?\s*")


def expand(hostlist: str) -> list[str] | None:
    """Every host once, or None where the list is malformed or too long."""
    if _ITEM.sub("", hostlist).strip(" ,;"):
        return None
    hosts: list[str] = []
    for item in _ITEM.findall(hostlist):
        pieces = _BRACKET.split(item)
        choices = [_numbers(piece) if place % 2 else [piece] for place, piece in enumerate(pieces)]
        if not 0 < math.prod(map(len, choices)) <= MAX_HOSTS - len(hosts):
            return None
        hosts += map("".join, product(*choices))
    return list(dict.fromkeys(hosts)) or None


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        if len(part) <= _MAX_DIGITS and part.isascii() and part.isdecimal() and len(numbers) < MAX_HOSTS:
            numbers.append(part)
            continue
        match = _RANGE.fullmatch(part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not match or not 0 < len(span) <= MAX_HOSTS - len(numbers):
            return []
        width = len(match[1])
        numbers += [str(number).zfill(width) for number in span]
    return numbers
