"""Which meters lie inside which, and so which of them add up to a total with nothing counted twice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from telemetry_assets.analyses.energy.meters import WHOLE_MACHINE, subject_of
from telemetry_assets.signals.completeness import WHOLE_COVERAGE

_INSIDE = {
    "wall": "total",  # Only pods have a `total`.
    "platform": "wall",
    "psys": "platform",
    "package": "psys",
    "dram": "psys",
    "core": "package",
    "uncore": "package",
    "accelerator": "platform",
    "gpu": "accelerator",
    "other": "platform",
}
# Meters that are read at different moments disagree by less than this.
_FAR_BELOW = 1.25
SUM_OF_MACHINES = "A sum of the other machines."
_A_SHARE = "A share of its machine's energy."
APPLICATION = "application"
KNOWN_DOMAINS = frozenset({*_INSIDE, "total", APPLICATION})


class Meter(NamedTuple):
    series: int
    entity: str
    kind: str
    domain: str
    source: str
    metric: str
    placed: bool
    tabular: bool
    unclear: bool
    rate: bool
    joules: float | None
    covered_seconds: float
    max: float
    start: datetime
    stop: datetime


class Comparison(NamedTuple):
    whole: str
    parts: str
    whole_series: list[int]
    part_series: list[int]
    parts_come_and_go: bool = False


@dataclass
class Layout:
    """One machine's meters. `notes` gives the reason for each meter that is not counted.

    `matched` has the entries of `energy.count` that name a meter here, and `nested` what they count twice.
    `too_low` has the outer meters that read far less than those inside them.
    """

    counted: list[Meter] = field(default_factory=list)
    notes: dict[int, str] = field(default_factory=dict)
    comparisons: list[Comparison] = field(default_factory=list)
    pod_meters: list[Meter] = field(default_factory=list)
    overlapping: list[Meter] = field(default_factory=list)
    untyped: list[Meter] = field(default_factory=list)
    too_low: list[Meter] = field(default_factory=list)
    matched: list[str] = field(default_factory=list)
    nested: list[str] = field(default_factory=list)

    def leave_out(self, meters: Sequence[Meter], why: str) -> None:
        self.notes |= {meter.series: why for meter in meters}


Domains = dict[str, list[Meter]]


def _by_domain(meters: Sequence[Meter]) -> Domains:
    domains = defaultdict(list)
    for meter in meters:
        domains[meter.domain].append(meter)
    return dict(domains)


@cache
def _directly_inside(outer: str | None, *present: str) -> list[str]:
    """The domains with no other present domain between them and `outer`. None stands for everything."""

    def nearest_outer(domain: str) -> str | None:
        around = _INSIDE.get(domain)
        return around if around is None or around in present else nearest_outer(around)

    return sorted(domain for domain in present if nearest_outer(domain) == outer)


def _joules(meters: Sequence[Meter]) -> float:
    return sum(meter.joules or 0 for meter in meters)


def _outermost(domains: Domains, outer: str | None, layout: Layout) -> list[Meter]:
    """Take each outer meter, unless its parts hold more: it may be silent for long, or not cover them."""
    chosen = []
    for domain in _directly_inside(outer, *domains):
        whole, parts = domains[domain], _outermost(domains, domain, layout)
        far_below = _joules(parts) > _FAR_BELOW * _joules(whole) and whole[0].kind != "pod"
        if _joules(parts) > _joules(whole) and max(meter.covered_seconds for meter in whole) < (
            WHOLE_COVERAGE * max(meter.covered_seconds for meter in parts)
        ):
            layout.leave_out(whole, "Its parts cover more of the time.")
            chosen += parts
        elif far_below and domain == "psys":
            layout.leave_out(whole, "It reads far less than its parts, so it does not cover them.")
            chosen += parts
        else:
            if far_below and domain in (*WHOLE_MACHINE, "accelerator"):
                layout.too_low += whole
            layout.leave_out(parts, f"Inside {domain}.")
            chosen += whole
    return chosen


def _series(meters: Sequence[Meter]) -> list[int]:
    return [meter.series for meter in meters]


def _names(meters: Sequence[Meter]) -> str:
    return " + ".join(sorted({meter.domain for meter in meters}))


def _comparisons(
    hardware: Domains, pods: Domains, own: list[Meter], counted: list[Meter]
) -> Iterator[Comparison]:
    for domain, whole in hardware.items():
        if parts := [meter for inner in _directly_inside(domain, *hardware) for meter in hardware[inner]]:
            yield Comparison(domain, _names(parts), _series(whole), _series(parts))
    for domain, parts in pods.items():
        if whole := counted if domain == "total" else hardware.get(domain, []):
            name = "pods" if domain == "total" else f"pods' {domain}"
            yield Comparison(_names(whole), name, _series(whole), _series(parts), parts_come_and_go=True)
    if own and counted:
        yield Comparison(_names(counted), APPLICATION, _series(counted), _series(own))


def _settle_unplaced(unplaced: list[Meter], layout: Layout) -> None:
    """A meter of unknown reach counts only where nothing else on the machine could overlap it."""
    if any(meter.domain in WHOLE_MACHINE for meter in layout.counted):
        layout.leave_out(unplaced, "The machine has a meter for the whole.")
        return
    of_machine = {
        subject_of(meter.metric) for meter in unplaced if meter.kind == "node" and not meter.unclear
    }
    shares = {meter for meter in unplaced if meter.kind == "pod" and subject_of(meter.metric) in of_machine}
    layout.leave_out(list(shares), _A_SHARE)
    unplaced = [meter for meter in unplaced if meter not in shares]
    distinct: dict[tuple[str, str], Meter] = {}
    for meter in sorted(unplaced, key=lambda meter: (meter.unclear, not meter.rate)):
        kept = distinct.setdefault((meter.entity, subject_of(meter.metric)), meter)
        if kept is not meter and (meter.unclear, meter.rate) == (kept.unclear, kept.rate):
            distinct[meter.entity, meter.metric] = meter
        elif kept is not meter:
            layout.leave_out([meter], f"The same meter as {kept.source}.")
    meters = list(distinct.values())
    layout.untyped = [meter for meter in meters if meter.unclear]
    sources, entities = {(meter.kind, meter.source) for meter in meters}, {meter.entity for meter in meters}
    one_each = len(sources) == 1 and len(entities) == len(meters)
    if one_each and not layout.counted:
        layout.counted = [meter for meter in meters if not meter.unclear]
    elif layout.counted and not any(meter.tabular for meter in meters):
        layout.leave_out(meters, "It is not known what this sensor covers.")
    else:
        layout.overlapping = [*layout.counted, *meters]


def _under_one_name(meters: Sequence[Meter], layout: Layout) -> list[Meter]:
    """Where a machine has several names, a meter may come under each. The one that covers most is kept."""
    kept: dict[tuple[str, str, str], list[Meter]] = defaultdict(list)
    copies = set()
    for meter in sorted(meters, key=lambda meter: (meter.max <= 0, -meter.covered_seconds)):
        if meter.kind not in ("node", "gpu"):
            continue
        same = kept[meter.kind, meter.domain, meter.entity.rpartition("/")[2] if meter.kind == "gpu" else ""]
        for other in same:
            shared = min(meter.stop, other.stop) - max(meter.start, other.start)
            if other.entity != meter.entity and 10 * shared > meter.stop - meter.start:
                layout.leave_out([meter], f"The same meter as that of {other.entity}.")
                copies.add(meter.series)
        if meter.series not in copies:
            same.append(meter)
    return [meter for meter in meters if meter.series not in copies]


def _nested(counted: Sequence[Meter]) -> Iterator[str]:
    present = {(meter.kind == "pod", meter.domain) for meter in counted if meter.placed}
    hardware = {domain for of_pod, domain in present if not of_pod}
    for of_pod, domain in present:
        if of_pod and (domain in hardware or (domain == "total" and hardware - {"gpu"})):
            yield f"pods' {domain} in the machine's"
        outer = domain
        while outer := _INSIDE.get(outer, ""):
            if outer in hardware or (of_pod, outer) in present:
                yield f"{domain} in {outer}"


def lay_out(meters: Sequence[Meter], count: Sequence[str], count_pods: bool) -> Layout:
    """Arrange one machine's meters. `count` is the setting `energy.count`."""
    layout = Layout()
    meters = _under_one_name(meters, layout)
    live = [meter for meter in meters if meter.max > 0] or list(meters)
    layout.leave_out([meter for meter in meters if meter.max <= 0], "It reads zero throughout.")
    own = [meter for meter in live if meter.domain == APPLICATION]
    layout.leave_out(own, "An application's own figure.")
    placed = [meter for meter in live if meter.placed and meter.domain != APPLICATION]
    hardware = _by_domain([meter for meter in placed if meter.kind != "pod"])
    pods = _by_domain([meter for meter in placed if meter.kind == "pod"])

    layout.counted = _outermost(hardware, None, layout)
    layout.pod_meters = _outermost(pods, None, layout)
    layout.leave_out(layout.pod_meters, _A_SHARE)
    if unplaced := [meter for meter in live if not meter.placed]:
        _settle_unplaced(unplaced, layout)
    if count:
        named = [meter for meter in meters if _is_named(meter, count, hardware)]
        layout.counted = [meter for meter in named if not meter.unclear]
        layout.overlapping, layout.untyped = [], [meter for meter in layout.untyped if meter in named]
        layout.too_low = []
        layout.leave_out(meters, "Not in energy.count.")
        layout.matched = [name for name in count if any(_is_named(m, [name], hardware) for m in meters)]
        layout.nested = list(_nested(layout.counted))
    layout.comparisons = list(_comparisons(hardware, pods, own, layout.counted))
    if not count and count_pods and pods and all(meter.kind == "gpu" for meter in layout.counted):
        repeats = ("total", "platform", "gpu") if layout.counted else ()
        others = {domain: parts for domain, parts in pods.items() if domain not in repeats}
        layout.counted += _outermost(others, None, layout)
    for meter in layout.counted:
        layout.notes.pop(meter.series, None)
    return layout


def _is_named(meter: Meter, count: Sequence[str], hardware: Domains) -> bool:
    """A bare domain means the machine's meter of it, and the pods' only where the machine has none."""
    names = [meter.source, meter.metric, *([] if meter.kind == "pod" and hardware else [meter.domain])]
    return any(
        name.casefold() == wanted.casefold() or fnmatchcase(name.casefold(), wanted.casefold())
        for name in names
        for wanted in count
    )
