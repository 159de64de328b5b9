"""Writes PromQL. A name that a user or a server gave enters a query only through `quoted`."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from telemetry_assets.catalogue.identity import ROLES, without_port
from telemetry_assets.catalogue.metric import folded

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"""
_SELECTOR = re.compile(rf"""\s*([a-zA-Z_:][\w:]*)?\s*(?:\{{((?:{_STRING}|[^{{}}"'`#])*)\}})?\s*""", re.ASCII)
PLAIN_LABEL = re.compile(r"[a-zA-Z_]\w*", re.ASCII)
# A set of characters as a shell writes it, or one character that means something in a regular expression.
_SPECIAL = re.compile(r"\[!?+\]?+[^\]]*\]|[\\.+*?()|\[\]{}^$]")
# A host label may hold a NUMA node or an exporter's pod. A later label then names the host.
_NOT_A_HOST = r"\d+|.*(exporter|kepler|scaphandre|kube-state-metrics|dcgm).*"


@dataclass(frozen=True)
class Selector:
    """A query that only picks series, so that the server can give their stored samples."""

    metric: str = ""
    matchers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.metric}{{{','.join(self.matchers)}}}" if self.matchers else self.metric

    def where(self, *matchers: str) -> "Selector":
        return Selector(self.metric, (*self.matchers, *matchers))


def as_selector(query: str) -> Selector | None:
    """The query as a selector, or None where it computes something."""
    if not (match := _SELECTOR.fullmatch(query)):
        return None
    matchers = (match[2] or "").strip().removesuffix(",")
    return Selector(match[1] or "", (matchers,) if matchers else ()) if match[1] or matchers else None


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def matches(label: str, pattern: str) -> str:
    return f"{label}=~{quoted(pattern)}"


def differs(label: str, pattern: str) -> str:
    return f"{label}!~{quoted(pattern)}"


def one_of(values: Sequence[str]) -> str:
    return "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in values)


def named(name: str) -> Selector:
    plain = PLAIN_LABEL.fullmatch(name.replace(":", "_"))
    return Selector(name) if plain else Selector(matchers=(f"__name__={quoted(name)}",))


def _host_pattern(hosts: Sequence[str]) -> str:
    """Matches each host, however an address wraps it: `node1`, `node1:9100`, `https://[::1]:443/`."""

    def translated(found: re.Match[str]) -> str:
        # Any character for a set: the server may send too much, since its reply is filtered again.
        return ".*" if found[0] == "*" else "." if found[0] == "?" or len(found[0]) > 1 else f"\\{found[0]}"

    names = (_SPECIAL.sub(translated, without_port(host)) for host in hosts)
    return rf"(\w+://)?\[?({'|'.join(names)})\]?(:\d+)?(/.*)?"


def on_hosts(selector: Selector, hosts: Sequence[str], labels: Sequence[str]) -> list[Selector]:
    """Selectors that share no series, and together pick those of the hosts and those that name no host.

    A series' host is the best host label that it has, and a selector cannot say "or". So each of the
    host labels in use gets a selector, which rules out the better ones.
    """
    ranks = ROLES["host"]
    in_use = sorted(
        (label for label in labels if folded(label) in ranks), key=lambda label: ranks.index(folded(label))
    )
    selectors = []
    # Servers differ on how to write a label such as `host.name`, so from there on the reply is filtered alone.
    for label in takewhile(PLAIN_LABEL.fullmatch, in_use):
        selectors.append(
            selector.where(f'{label}!=""', matches(label, f"{_host_pattern(hosts)}|{_NOT_A_HOST}"))
        )
        selector = selector.where(f'{label}=""')
    return [*selectors, selector]
