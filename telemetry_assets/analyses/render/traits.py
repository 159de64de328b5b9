"""What slow hosts have in common: the start of their names or GPU serials, or a label such as a driver."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from os.path import commonprefix

import polars as pl

from telemetry_assets.words import count

_SERIALS = ("serial", "gpuserial", "gpu_serial")
_READABLE_PREFIX = 8
_MAX_VALUES = 8
# Twice the log of the Bayes factor that a trait needs; 6 is strong evidence by Kass and Raftery's scale.
_MIN_EVIDENCE = 6.0
# A value is typical of slow hosts if its slow share is at least this far from the farm's towards all.
_TYPICAL = 0.5


@dataclass(frozen=True)
class Trait:
    """`hosts` have one of the `values`, and `slow` of them are slow. Of the `others`, `other_slow` are."""

    name: str
    values: tuple[str, ...]
    hosts: int
    slow: int
    others: int
    other_slow: int
    evidence: float

    def phrase(self, most: int) -> str:
        """`a name starting rack1 or rack7`."""
        shown = [
            *self.values[:most],
            *([count(len(self.values) - most, "other")] * (len(self.values) > most)),
        ]
        return f"{self.name} {' or '.join(filter(None, (', '.join(shown[:-1]), shown[-1])))}"

    @property
    def sentence(self) -> str:
        return (
            f"Of the {count(self.hosts, 'host')} with {self.phrase(_MAX_VALUES)}, {self.slow:,} are slow, "
            f"against {self.other_slow:,} of the other {self.others:,}."
        )


def host_labels(entities: pl.DataFrame) -> dict[str, dict[str, str]]:
    """By label, each host's value, from the nodes and GPUs among one trial's `entities`."""
    labels: dict[str, dict[str, str]] = {}
    machines = entities.filter(pl.col("kind").is_in(["node", "gpu"])).sort("entity")
    for host, encoded in machines.select("host", "labels").iter_rows():
        for label, value in json.loads(encoded or "{}").items():
            if value != host:
                labels.setdefault("serial" if label in _SERIALS else label, {}).setdefault(host, str(value))
    return labels


def shared_traits(slow: Mapping[str, bool], labels: Mapping[str, Mapping[str, str]]) -> list[Trait]:
    """The traits that go with being slow, strongest first. `slow` is by host."""
    families = [_prefixes("a name starting", {host: host for host in slow})]
    for label, values in sorted(labels.items()):
        known = {host: value for host, value in values.items() if host in slow}
        families.append(
            _prefixes("a GPU serial starting", known) if label == "serial" else iter([(label, known)])
        )
    best = (_best([_trait(name, values, slow) for name, values in family]) for family in families)
    return sorted(filter(None, best), key=lambda trait: -trait.evidence)


def _best(candidates: list[Trait | None]) -> Trait | None:
    """The strongest, under the longest prefixes that pick out the same hosts with few more values."""
    traits = list(filter(None, candidates))
    if not traits:
        return None
    best = max(traits, key=lambda trait: trait.evidence)
    same = (trait for trait in traits if (trait.hosts, trait.slow) == (best.hosts, best.slow))
    return next(trait for trait in same if len(trait.values) <= 1.5 * len(best.values))


def _prefixes(name: str, values: Mapping[str, str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each way to group by prefix once, longest first. A long hash is cut to its first characters."""
    # The grouping changes only at a length at which two neighbours in order part.
    lengths = {len(commonprefix(pair)) for pair in pairwise(sorted(set(values.values())))} - {0}  # noqa: RUF071 - not paths
    for length in (max(map(len, values.values()), default=0), *sorted(lengths, reverse=True)):
        cut = {host: value[:length] for host, value in values.items()}
        brief = {host: value[:_READABLE_PREFIX] for host, value in cut.items()}
        same = len(set(brief.values())) == len(set(cut.values()))
        yield name, brief if length > 3 * _READABLE_PREFIX and same else cut


def _trait(name: str, values: Mapping[str, str], slow: Mapping[str, bool]) -> Trait | None:
    hosts = Counter(values.values())
    slow_hosts = Counter(value for host, value in values.items() if slow[host])
    total, total_slow = len(values), slow_hosts.total()
    if not 1 < total_slow < total or len(hosts) > total / 2:
        return None
    gain = sum(_log_likelihood(slow_hosts[value], hosts[value]) for value in hosts)
    evidence = 2 * (gain - _log_likelihood(total_slow, total)) - (len(hosts) - 1) * math.log(total)
    bar = total_slow / total + _TYPICAL * (1 - total_slow / total)
    typical = [value for value in hosts if slow_hosts[value] > 1 and slow_hosts[value] >= bar * hosts[value]]
    if evidence < _MIN_EVIDENCE or not typical:
        return None
    typical.sort(key=lambda value: (-slow_hosts[value], value))
    having, having_slow = (sum(counts[value] for value in typical) for counts in (hosts, slow_hosts))
    return Trait(
        name, tuple(typical), having, having_slow, total - having, total_slow - having_slow, evidence
    )


def _log_likelihood(slow: int, hosts: int) -> float:
    return sum(part * math.log(part / hosts) for part in (slow, hosts - slow) if part)
