"""Decide which experiments in `landing/` to run, from their fingerprints alone."""

from collections.abc import Mapping
from typing import NamedTuple

from telemetry_assets.storage import inputs
from telemetry_assets.storage.home import Home


class Seen(NamedTuple):
    """`since` is when this fingerprint was first seen; `handled` is whether it has been acted on."""

    fingerprint: str
    since: float
    handled: bool = False
    retries: int = 0


def fingerprints(home: Home) -> dict[str, str]:
    """Of what has landed. An empty folder is a copy that has not begun."""
    landing = inputs.in_landing(home)
    sources = filter(None, (inputs.find(home, name, landing) for name in landing))
    listings = ((source, inputs.list_files(home, source)) for source in sources)
    return {source.name: inputs.fingerprint(home, source, listed) for source, listed in listings if listed}


def settled(
    listing: Mapping[str, str], seen: Mapping[str, Seen], now: float, settle: float
) -> tuple[list[str], dict[str, Seen]]:
    """The experiments that changed and have since stood still for `settle` seconds, and what to remember."""
    ready, remembered = [], {}
    for name, fingerprint in listing.items():
        last = seen.get(name)
        if last is None or last.fingerprint != fingerprint:
            last = Seen(fingerprint, now)
        elif not last.handled and now - last.since >= settle:
            ready.append(name)
            last = last._replace(handled=True)
        remembered[name] = last
    return ready, remembered
