"""Slurm's short form for lists of nodes: `gpu[01-03,07],login1`."""

import math
import re
from itertools import product

# More than any machine has, so that one cell cannot fill the memory.
MAX_HOSTS = 200_000

_ITEM = re.compile(r"(?:[^\s,;\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*")


def expand(hostlist: str) -> list[str] | None:
    """Every host once, or None where the list is malformed or too long."""
    if _ITEM.sub("", hostlist).strip(" ,;"):
        return None
    hosts: list[str] = []
    for item in _ITEM.findall(hostlist):
        pieces = re.split(r"[\[\]]", item)
        choices = [_numbers(piece) if place % 2 else [piece] for place, piece in enumerate(pieces)]
        if not 0 < math.prod(map(len, choices)) <= MAX_HOSTS - len(hosts):
            return None
        hosts += map("".join, product(*choices))
    return list(dict.fromkeys(hosts)) or None


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not match or not 0 < len(span) <= MAX_HOSTS - len(numbers):
            return []
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers
